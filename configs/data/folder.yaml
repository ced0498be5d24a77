name: folder
root: null  # one folder of photos for each class
image_size: 84
fit: crop  # or stretch, or pad
