# Train a network, select it on validation classes, and test it.
#
#   python train.py data=mini_imagenet data.root=DIR
#   python train.py data=folder data.root=PHOTOS episode.shot=5 output_dir=RUN
#   python train.py output_dir=RUN resume=true
#   python train.py --multirun data=cifar_fs seed=0,1,2

defaults:
  - _self_
  - episode: default
  - trainer: default
  - data: demo
  - optional schedule: ${data}
  - model: metalab
  - experiment: null

seed: 0
output_dir: null  # a new folder under runs/ if not given
resume: false  # go on with the run in output_dir
episodes: 10000  # of the final test
validation_episodes: 500

pretrain:  # LabNet on all training classes
  steps: {cpu: 2000, gpu: 20000}  # one number holds on any device
  batch: 128
  validations: 4
  rotations: {cpu: false, gpu: true}  # each quarter turn of a class is a class of its own; for long runs
  smoothing: 0.1
  filter_rate: 0.02  # Muon, for the convolutions of blocks 2 to 4
  filter_decay: 0.15
  rate: 0.08  # SGD, for the rest
  decay: 5.0e-4
  reuse: null  # take LabNet from this run instead

episodic:
  steps: 1200
  batch: 12  # episodes a step
  validations: 3
  frozen: true  # train the graph on cached embeddings; false trains LabNet with it
  varied: true  # vary the way, shot, query count and balance
  rate: 6.0e-4  # Adam
  scalar_rate: 0.02  # for the graph's single numbers and edge interacters
  decay: 0.0
  clip: 1.0
  halve_every: null  # steps; if not given, the rate falls linearly

augment:
  shift: 8  # pixels
  flip: true
  zoom: 0.0
  brightness: 0.15
  contrast: 0.15
  saturation: 0.15
