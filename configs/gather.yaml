# Collect the results under a folder, such as a sweep's, into a table of methods by settings.
#
#   metalab gather runs=SWEEP

runs: null
reference: null  # the start of the name of the method that the others are paired with; the first if not given
output_dir: null  # the same folder if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
