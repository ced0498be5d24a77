# Make an identifier from a folder of classes, however uneven, and say what accuracy to expect.
#
#   metalab fit data.root=PHOTOS output_dir=MODEL
#   metalab fit data.root=PHOTOS data.labels=SHEET output_dir=MODEL
#   metalab fit data.root=MORE_PHOTOS output_dir=MODEL resume=true

defaults:
  - _self_
  - trainer: default
  - backbone: convnext_tiny

data:
  root: null  # one folder of photos for each class
  labels: null  # a CSV or xlsx sheet with the columns image and label, in place of the folders
  layout: species/specimen  # what the folders' levels are; or genus/species, or species
seed: 0
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
resume: false  # add these photos to the identifier in output_dir
