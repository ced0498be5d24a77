name: bioclip  # BioCLIP 2, which needs the extra of that name
image_size: null  # the weights' own if not given
weights: null  # a local file or folder to use in place of the download
