_target_: fsl_baselines.classifiers.soft_kmeans.SoftKMeans
name: soft_kmeans
temperature: 10.0  # on the cosine
steps: 8
support_weight: 1.0  # in queries
centre: true  # on the episode
