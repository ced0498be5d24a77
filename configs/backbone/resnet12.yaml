name: resnet12  # in Lab with two groups, trained from scratch; for train
image_size: null  # this and the next are for a pretrained backbone
weights: null
