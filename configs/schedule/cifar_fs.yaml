# @package _global_
pretrain:
  steps: {cpu: 7000, gpu: 21000}
augment: {crop: 0.0}
