name: meta_inat
root: null  # downloaded if not given
image_size: 84
fit: stretch
