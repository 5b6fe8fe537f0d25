# @package _global_
# Fashion-MNIST by two residual stages with batch normalisation.
defaults:
  - override /data: fashion_mnist
  - override /model: resnet

experiment: resnet
solver:
  factor: 2
  levels: 2
optimizer:
  learning_rate: 0.006
train:
  steps: 1800
  batch_size: 64
  validate_every: 600
