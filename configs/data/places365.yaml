name: places365
root: null  # downloaded if not given
image_size: 84
fit: crop
