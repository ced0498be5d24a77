# Compare five classifiers on a frozen CNN's features, for well-photographed and rare classes. Writes report.html.
#
#   metalab study data.root=PHOTOS output_dir=OUT
#   metalab study data.root=PHOTOS backbone=finetuned

defaults:
  - _self_
  - trainer: default
  - backbone: convnext_tiny

data:
  root: null  # one folder of photos for each class
  labels: null  # a CSV or xlsx sheet with the columns image and label, in place of the folders
  layout: species/specimen  # what the folders' levels are; or genus/species, or species
splits: 10
seed: 0
protocol:
  known_from: 25  # photos
  rare_from: 6  # smaller classes are left out
  test_share: 0.2
  most_training: 50  # photos of one class
  copies: 3  # augmented, of each rare training photo
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
