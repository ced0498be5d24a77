name: folder
root: null  # one folder of photos for each class
labels: null  # a CSV or xlsx sheet with the columns image and label, in place of the folders
layout: species/specimen  # what the folders' levels are; or genus/species, or species
image_size: 84
fit: crop  # or stretch, or pad
