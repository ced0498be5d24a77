# Collect the results under a folder, such as a sweep's, into summary.md, summary.csv and summary.png.
#
#   metalab gather runs=SWEEP

runs: null
output_dir: null  # the same folder if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
