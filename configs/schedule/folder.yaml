# @package _global_
pretrain:
  steps: {cpu: 2000, gpu: 6000}
  batch: 64
episodic: {steps: 1500}
