_target_: fsl_baselines.classifiers.relation.Relation
name: relation
centre: false  # subtract the mean of the supports
normalise: true  # to unit length
hidden: 64
steps: 300
