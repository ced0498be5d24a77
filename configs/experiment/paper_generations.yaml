# @package _global_
defaults:
  - paper_q15
hydra:
  sweeper:
    params:
      model.generations: 8,10,12,15
