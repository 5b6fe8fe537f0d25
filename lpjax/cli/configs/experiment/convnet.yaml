# @package _global_
# Fashion-MNIST by convolution, pooling, normalisation and dropout around a residual stack.
defaults:
  - override /data: fashion_mnist
  - override /model: convnet

experiment: convnet
solver:
  levels: 2
optimizer:
  learning_rate: 0.005
train:
  steps: 1500
  batch_size: 64
  validate_every: 500
