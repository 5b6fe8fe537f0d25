# @package _global_
# A GRU that predicts the characters of the New Testament, with gradients through whole sequences.
defaults:
  - override /data: text
  - override /model: char_rnn
  - override /solver: auto

experiment: char_rnn
data:
  context: 8192
optimizer:
  learning_rate: 0.02
train:
  steps: 400
  batch_size: 2
  validate_every: 100
