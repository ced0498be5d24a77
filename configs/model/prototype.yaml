_target_: fsl_baselines.classifiers.prototype.Prototype
name: prototype
centre: false  # subtract the mean of the supports
normalise: true  # to unit length
metric: euclidean  # or cosine
