# @package _global_
pretrain:
  smoothing: 0.1
  cutmix: 0.0
  steps: {cpu: 2000, gpu: 6000}
  batch: 64
episodic: {steps: 1500}
