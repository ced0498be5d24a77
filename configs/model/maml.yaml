# @package _global_
model:
  _target_: metalab.models.maml.Maml
  name: maml
  hidden: 32
  inner_steps: 5
  inner_rate: 0.1
  first_order: false
pretrain: {steps: 0}
episodic:
  steps: {cpu: 1000, gpu: 10000}
  batch: 4
  validations: 4
  frozen: false
  varied: false
  rate: 3.0e-3
  scalar_rate: null
augment: {crop: 0.0}
