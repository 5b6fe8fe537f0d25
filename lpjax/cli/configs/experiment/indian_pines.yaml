# @package _global_
# Sixteen kinds of land cover, told apart from a pixel's spectrum by a dense network.
defaults:
  - override /data: indian_pines
  - override /model: dense

experiment: indian_pines
model:
  depth: 32
  width: 48
optimizer:
  learning_rate: 0.005
train:
  steps: 3000
  batch_size: 100
  validate_every: 500
