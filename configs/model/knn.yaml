_target_: fsl_baselines.classifiers.knn.NearestNeighbour
name: knn
centre: false  # subtract the mean of the supports
normalise: true  # to unit length
metric: euclidean  # or cosine
