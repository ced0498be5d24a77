# @package _global_
validation_episodes: 200
pretrain: {steps: 250, validations: 2, smoothing: 0.1, cutmix: 0.0}
episodic: {steps: 300}
augment: {shift: 3, crop: 0.0}
