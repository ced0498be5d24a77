# @package _global_
defaults:
  - override /model: metalab_paper
episode: {query: 15}
model: {generations: 15}
episodic: {steps: 5000, batch: 8, halve_every: 2000}
