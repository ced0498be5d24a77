# Identify a photo or a folder of photos. Writes predictions.html and predictions.csv.
#
#   metalab predict checkpoint=MODEL images=FILE_OR_DIR output_dir=OUT
#   metalab predict checkpoint=RUN support=PHOTOS images=FILE_OR_DIR

defaults:
  - _self_
  - trainer: default

checkpoint: null  # an identifier from `metalab fit`, its .onnx file, or a MetaLab run
images: null
support: null  # with a MetaLab run: one folder of reference photos for each class
unknown_share: 0.05  # of good photos, that may be flagged unknown; a larger share catches more strangers
sort: false  # true also copies the photos into a folder for each species
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
