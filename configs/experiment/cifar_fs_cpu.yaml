# @package _global_
defaults:
  - override /data: cifar_fs
trainer: {accelerator: cpu}
