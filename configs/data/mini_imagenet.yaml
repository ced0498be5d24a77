name: mini_imagenet
root: null  # downloaded if not given
image_size: 84
fit: crop
