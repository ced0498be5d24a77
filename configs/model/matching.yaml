_target_: fsl_baselines.classifiers.matching.Matching
name: matching
centre: false  # subtract the mean of the supports
normalise: true  # to unit length
metric: cosine  # or euclidean
temperature: 0.075
most_vectors: 2000
