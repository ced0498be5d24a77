# @package _global_
defaults:
  - override /model: metalab_paper
episode: {query: 5}
model: {generations: 10}
episodic: {steps: 2000, batch: 8, halve_every: 1000}
