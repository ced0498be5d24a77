# @package _global_
hydra:
  sweeper:
    params:
      model.graphs: both,light,colour
