# @package _global_
defaults:
  - paper_q15
hydra:
  sweeper:
    params:
      model.embedding: 80,96,128
