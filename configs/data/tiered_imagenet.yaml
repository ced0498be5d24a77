name: tiered_imagenet
root: null  # downloaded if not given
large_download: false  # true allows one of 50 GB or more
image_size: 84
fit: crop
