# @package _global_
pretrain:
  steps: {cpu: 15000, gpu: 30000}
augment: {shift: 4}
