# @package _global_
pretrain:
  steps: {cpu: 1800, gpu: 30000}
augment: {shift: 4}
