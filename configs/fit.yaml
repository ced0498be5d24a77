# Make an identifier from a folder of classes, however uneven, and say what accuracy to expect.
#
#   metalab fit data.root=PHOTOS output_dir=MODEL
#   metalab fit data.root=MORE_PHOTOS output_dir=MODEL resume=true

defaults:
  - _self_
  - trainer: default
  - backbone: convnext_tiny

data:
  root: null  # one folder of photos for each class
seed: 0
output_dir: null  # a new folder under runs/ if not given
resume: false  # add these photos to the identifier in output_dir
