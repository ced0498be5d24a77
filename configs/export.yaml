# Write an identifier as one ONNX file, which runs without PyTorch.
#
#   metalab export checkpoint=MODEL output_dir=OUT
#   metalab predict checkpoint=OUT/identifier.onnx images=FILE_OR_DIR

checkpoint: null  # an identifier from `metalab fit`
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
