name: resnet18.a1_in1k  # any timm name, or a run folder
image_size: null  # the weights' own if not given
weights: null  # a local file to use in place of the download
finetune:  # on the known classes, into output_dir/backbone
  epochs: 8
  batch: 32
  rate: 1.0e-3
