# @package _global_
# Peaks by a neural ODE whose weights are splines in time.
defaults:
  - override /data: peaks
  - override /model: neural_ode

experiment: neural_ode
solver:
  levels: 2
optimizer:
  learning_rate: 0.02
train:
  steps: 1000
  batch_size: 100
  validate_every: 250
