# @package _global_
# Peaks by a network that is trained shallow first, and refined twice.
defaults:
  - override /data: peaks
  - override /model: dense

experiment: nested_iteration
multilevel:
  method: nested_iteration
  steps: 500
optimizer:
  learning_rate: 0.02
train:
  steps: 500
  batch_size: 100
  validate_every: 100
