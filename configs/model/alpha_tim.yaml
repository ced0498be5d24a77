# Tuned on validation classes. Where the authors' value differs, it starts the comment.
_target_: fsl_baselines.classifiers.alpha_tim.AlphaTim
name: alpha_tim
one_shot_alpha: 2.0
alpha: 2.0  # 7; for five shots or more
temperature: 5.0  # 15
steps: 30  # 1000
lr: 0.01  # 1.0e-4
support_weight: 0.1  # 1
centre: false
