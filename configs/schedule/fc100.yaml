# @package _global_
pretrain:
  steps: {cpu: 2400, gpu: 7200}
augment: {crop: 0.0}
