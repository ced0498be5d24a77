# @package _global_
validation_episodes: 200
pretrain: {steps: 400, validations: 2, rotations: false}
episodic: {steps: 200, validations: 2}
augment: {shift: 3, zoom: 0.1, brightness: 0.1, contrast: 0.1, saturation: 0.1}
