# @package _global_
# Five level sets of the peaks function, told apart by a deep and narrow dense network.
defaults:
  - override /data: peaks
  - override /model: dense

experiment: peaks
optimizer:
  learning_rate: 0.02
train:
  steps: 1500
  batch_size: 100
  validate_every: 300
