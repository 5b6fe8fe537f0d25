# @package _global_
# Ten kinds of clothing, told apart by a convolutional network on down-sampled images.
defaults:
  - override /data: fashion_mnist
  - override /model: conv

experiment: fashion_mnist
optimizer:
  learning_rate: 0.005
train:
  steps: 3000
  batch_size: 32
  validate_every: 500
