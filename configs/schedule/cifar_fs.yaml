# @package _global_
pretrain:
  steps: {cpu: 3600, gpu: 30000}
augment: {shift: 4}
