name: convnext_tiny.fb_in22k  # any timm name, or a run folder
image_size: null  # the weights' own if not given
weights: null  # a local file to use in place of the download
