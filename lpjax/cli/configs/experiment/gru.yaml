# @package _global_
# Leaves told apart by their outlines, with the solver running along each series.
defaults:
  - override /data: ucr
  - override /model: gru

experiment: gru
solver: # It is auto, unless the command line has a key of solver or adjoint: see _compose.py.
  levels: 3
  coarse: mean
  relaxation: FCF
optimizer:
  learning_rate: 0.01
train:
  steps: 400
  batch_size: 20
  validate_every: 200
