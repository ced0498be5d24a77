defaults:
  - default
  - _self_

early_stopping:  # ends a stage; give it more pretrain.validations or episodic.validations to act on
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/accuracy
  mode: max
  patience: 2
