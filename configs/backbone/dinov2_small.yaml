name: vit_small_patch14_dinov2.lvd142m  # any timm name, or a run folder
image_size: 224  # its own 518 costs over five times as much
weights: null  # a local file to use in place of the download
