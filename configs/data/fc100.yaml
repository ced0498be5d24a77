name: fc100
root: null  # downloaded if not given
large_download: false  # true allows one of 50 GB or more
image_size: 32
fit: crop
