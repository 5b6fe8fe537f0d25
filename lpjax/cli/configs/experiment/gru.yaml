# @package _global_
# Leaves told apart by their outlines, with the solver running along each series.
defaults:
  - override /data: ucr
  - override /model: gru

experiment: gru
optimizer:
  learning_rate: 0.01
train:
  steps: 600
  batch_size: 20
  validate_every: 200
