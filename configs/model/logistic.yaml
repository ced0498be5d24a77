_target_: fsl_baselines.classifiers.logistic.Logistic
name: logistic
centre: false  # subtract the mean of the supports
normalise: false  # to unit length
C: 1.0
class_weights: false
