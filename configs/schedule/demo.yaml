# @package _global_
validation_episodes: 200
pretrain: {steps: 250, validations: 2, rotations: false}
episodic: {steps: 300}
augment: {shift: 3, crop: 0.0}
