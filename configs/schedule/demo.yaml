# @package _global_
validation_episodes: 200
pretrain: {steps: 400, validations: 2, rotations: false}
episodic: {steps: 200, validations: 2}
augment: {shift: 3}
