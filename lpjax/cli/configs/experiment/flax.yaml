# @package _global_
# Peaks by a stack of Flax blocks with layer normalisation and dropout.
defaults:
  - override /data: peaks
  - override /model: flax

experiment: flax
solver:
  levels: 2
optimizer:
  learning_rate: 0.02
train:
  steps: 1000
  batch_size: 100
  validate_every: 250
