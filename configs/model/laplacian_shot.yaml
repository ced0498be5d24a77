_target_: fsl_baselines.classifiers.laplacian_shot.LaplacianShot
name: laplacian_shot
neighbours: 2  # besides the query itself
agreement: 0.7  # lambda
steps: 20
centre: false
