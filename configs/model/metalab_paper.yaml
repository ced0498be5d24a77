# @package _global_
# The published layers and recipe, as for mini-ImageNet with 15 queries a class.
model:
  _target_: metalab.models.paper.PaperMetaLab
  name: metalab_paper
  way: ${episode.way}
  shot: ${episode.shot}
  query: ${episode.query}
  image_size: ${data.image_size}
  hidden: 96
  embedding: 128
  generations: 12
  loss: edges  # as in the authors' code; or equations, for Eq. 11 to 13
pretrain: {steps: 0}
episodic:
  steps: 5000
  batch: 8
  validations: 10
  frozen: false
  varied: false
  rate: 1.0e-3
  scalar_rate: null
  decay: 1.0e-6
  clip: null
  halve_every: 2000
augment: {shift: 4, flip: true, zoom: 0.0, crop: 0.0, brightness: 0.1, contrast: 0.1, saturation: 0.1}
