# @package _global_
# For evaluate.py, with a checkpoint trained on mini_imagenet.
defaults:
  - override /data: stanford_cars
trained_on: mini_imagenet
hydra:
  sweeper:
    params:
      episode.shot: 1,5
