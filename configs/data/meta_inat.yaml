name: meta_inat
root: null  # downloaded if not given
large_download: false  # true allows its 186 GB
image_size: 84
fit: stretch
