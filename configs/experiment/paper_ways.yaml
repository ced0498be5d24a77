# @package _global_
defaults:
  - paper_q5
hydra:
  sweeper:
    params:
      episode.way: range(5,11)
