# @package _global_
# Reproduces the paper's figure by training on queries in class order, then audits it.
defaults:
  - paper_q1
  - override /data: cifar_fs
episodic:
  class_order: true
  validations: 1  # validation is shuffled, so it stays at chance and could select nothing
