# Tuned on validation classes. Where the authors' value differs, it starts the comment.
_target_: fsl_baselines.classifiers.bavardage.Bavardage
name: bavardage
temperature: 16.0  # 2
steps: 5
start_temperature: 10.0  # this and the next are for the soft k-means that it starts from
start_steps: 5
most_scale: 0.6  # 5; the cap on whitening
