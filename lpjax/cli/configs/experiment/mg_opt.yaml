# @package _global_
# Peaks by MG/Opt, in which two shallower networks propose steps.
defaults:
  - override /data: peaks
  - override /model: dense

experiment: mg_opt
multilevel:
  method: mg_opt
optimizer:
  learning_rate: 0.01
train:
  steps: 300
  batch_size: 100
  validate_every: 100
