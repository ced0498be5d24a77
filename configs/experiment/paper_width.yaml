# @package _global_
defaults:
  - paper_q15
hydra:
  sweeper:
    params:
      model.hidden: 48,80,96
