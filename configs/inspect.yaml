# Show what a folder of classes holds: photos in each class, problem files, and a contact sheet.
#
#   metalab inspect data.root=PHOTOS output_dir=OUT

data:
  root: null  # one folder of photos for each class
  labels: null  # a CSV or xlsx sheet with the columns image and label, in place of the folders
  layout: species/specimen  # what the folders' levels are; or genus/species, or species
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
