# @package _global_
pretrain:
  smoothing: 0.1
  cutmix: 0.0
  steps: {cpu: 2400, gpu: 7200}
augment: {crop: 0.0}
