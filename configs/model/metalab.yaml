name: metalab
hidden: 96
embedding: 128
generations: 5
mirror: true  # average each image's embedding with its mirror image's
colour_space: lab  # or rgb
groups: 2  # or 1, which lets light and colour mix
graphs: both  # or light, or colour
