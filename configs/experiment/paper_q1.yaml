# @package _global_
defaults:
  - override /model: metalab_paper
episode: {query: 1}
model: {generations: 5}
episodic: {steps: 2000, batch: 16, halve_every: 1000}
