# @package _global_
hydra:
  sweeper:
    params:
      experiment: grouped_lab,grouped_rgb,ungrouped_rgb
