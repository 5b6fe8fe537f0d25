# @package _global_
# A language model of the characters of the New Testament.
defaults:
  - override /data: text
  - override /model: transformer

experiment: transformer
optimizer:
  learning_rate: 0.01
train:
  steps: 600
  batch_size: 16
  validate_every: 200
