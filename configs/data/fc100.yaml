name: fc100
root: null  # downloaded if not given
image_size: 32
fit: crop
