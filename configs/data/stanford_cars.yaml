name: stanford_cars
root: null
image_size: 84
fit: crop
