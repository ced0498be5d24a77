_target_: metalab.models.metalab.MetaLab
name: metalab
hidden: 64  # the first block's width; the others are 2, 4 and 10 times as wide
embedding: 128
generations: 3
image_size: ${data.image_size}
resolution: null  # at which LabNet sees the images; if not given, their size up to 64, and 3/4 of a larger one
views: null  # of each image, from 1 to 6, whose embeddings are averaged; if not given, 4, or 2 under 64 pixels
mirror: true  # some of the views are mirrored
labnet: 2  # or 1: the paper's widths and activation, with no stride
dropout: 0.3  # on each tier's pooled features
node_hidden: 0  # the width of the node interacters; with 0 there are none
colour_space: lab  # or rgb
groups: 2  # or 1, which lets light and colour mix
graphs: both  # or light, or colour
