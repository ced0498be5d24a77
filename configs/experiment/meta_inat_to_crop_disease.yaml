# @package _global_
# For evaluate.py, with a checkpoint trained on meta_inat.
defaults:
  - override /data: crop_disease
trained_on: meta_inat
hydra:
  sweeper:
    params:
      episode.shot: 1,5
