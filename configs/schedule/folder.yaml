# @package _global_
pretrain:
  steps: {cpu: 600, gpu: 3000}
  batch: 64
episodic: {steps: 400}
