# Show what a folder of classes holds: photos in each class, problem files, and a contact sheet.
#
#   metalab inspect data.root=PHOTOS output_dir=OUT

data:
  root: null
output_dir: null  # a new folder under runs/ if not given
