name: labnet  # four grouped blocks, trained from scratch; for train
image_size: null  # this and the next are for a pretrained backbone
weights: null
