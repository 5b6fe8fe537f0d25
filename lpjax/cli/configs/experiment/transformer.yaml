# @package _global_
# A language model of the characters of the New Testament.
defaults:
  - override /data: text
  - override /model: transformer

experiment: transformer
solver:
  levels: 2
optimizer:
  learning_rate: 0.01
train:
  steps: 400
  batch_size: 16
  validate_every: 200
