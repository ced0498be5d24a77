# Tuned on validation classes. Where the authors' value differs, it starts the comment.
_target_: fsl_baselines.classifiers.tim.Tim
name: tim
temperature: 4.0  # 15
steps: 30  # 1000
lr: 0.01  # 1.0e-4
support_weight: 0.1
conditional_weight: 1.0  # 0.1
marginal_weight: 1.0
metric: euclidean  # or cosine, as in EasyFSL
centre: true  # false
