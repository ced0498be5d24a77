name: demo
root: null
image_size: 32
fit: crop
