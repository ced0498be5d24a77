# Tuned on validation classes. Where the authors' value differs, it starts the comment.
_target_: fsl_baselines.classifiers.pt_map.PtMap
name: pt_map
power: 1.0  # 0.5, which suits features that are never negative
temperature: 10.0
steps: 20
lr: 0.3  # 0.2
centre: true
normalise: true
