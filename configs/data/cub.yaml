name: cub
root: null  # downloaded if not given
large_download: false  # true allows one of 50 GB or more
image_size: 84
fit: stretch
split: chen  # or frn; the two share no test class
boxes: true  # crop to the bird, given the original download
