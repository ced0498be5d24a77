# @package _global_
hydra:
  sweeper:
    params:
      experiment: paper_q1,paper_q5,paper_q10,paper_q15
