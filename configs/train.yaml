# Train a network, select it on validation classes, and test it.
#
#   python train.py data=mini_imagenet data.root=DIR
#   python train.py data=folder data.root=PHOTOS episode.shot=5 output_dir=RUN
#   python train.py data=cifar_fs backbone=resnet12                   (or a pretrained one, such as dinov2_small)
#   python train.py output_dir=RUN resume=true
#   python train.py --multirun data=cifar_fs seed=0,1,2
#   python train.py logger=csv +trainer.accumulate_grad_batches=2     (any argument of Lightning's Trainer)

defaults:
  - _self_
  - episode: default
  - trainer: default
  - data: demo
  - optional schedule: ${data}
  - model: metalab
  - backbone: labnet
  - logger: tensorboard
  - callbacks: default
  - experiment: null

seed: 0
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
resume: false  # go on with the run in output_dir
episodes: 10000  # of the final test
validation_episodes: 500

pretrain:  # LabNet on all training classes
  steps: {cpu: 24000, gpu: 48000}  # one number holds on any device
  batch: 128
  validations: 4
  rotations: false  # each quarter turn of a class is a class of its own
  smoothing: 0.0
  cutmix: 0.5  # the share of the images that get a patch of another
  filter_rate: 0.02  # Muon, for the convolutions of blocks 2 to 4
  filter_decay: 0.15
  rate: 0.08  # SGD, for the rest
  decay: 5.0e-4
  reuse: null  # take LabNet from this run instead

episodic:
  steps: 3000
  batch: 16  # episodes a step; if they vary, as many images as these would have
  validations: 1
  frozen: true  # train the graph on cached embeddings; false trains LabNet with it
  varied: true  # vary the way, shot, query count and balance
  rate: 6.0e-4  # Adam
  scalar_rate: 0.02  # for the graph's single numbers and edge interacters
  decay: 0.0
  clip: 1.0
  halve_every: null  # steps; if not given, the rate falls linearly

augment:
  shift: 4  # pixels
  flip: true
  zoom: 0.0
  crop: 0.65  # the most of an image's area that a random crop leaves out
  brightness: 0.15
  contrast: 0.15
  saturation: 0.15
