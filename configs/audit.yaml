# Check that a checkpoint's accuracy comes from the images, not from the queries' positions. Exits with 1 if not.
# The data, episode and seed that are not given are the run's own.
#
#   metalab audit checkpoint=RUN output_dir=OUT
#   metalab audit checkpoint=RUN model=my_file.MyClassifier

defaults:
  - _self_
  - episode: default
  - trainer: default
  - data: demo
  - model: null
  - backbone: convnext_tiny

checkpoint: null  # a run folder or a .ckpt file
split: test
episodes: 1000  # under each condition
seed: 0
keep_trained_classes: false
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
