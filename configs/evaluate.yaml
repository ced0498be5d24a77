# Score a checkpoint, or a classifier on frozen features, with a 95% interval over episodes.
# With a checkpoint, the data, episode and seed that are not given are the run's own.
#
#   python evaluate.py checkpoint=RUN
#   python evaluate.py checkpoint=RUN data=eurosat data.root=DIR episode.shot=5 episode.balance=dirichlet
#   python evaluate.py model=logistic backbone=resnet18 data=cifar_fs
#   python evaluate.py checkpoint=RUN model=my_file.MyClassifier
#   python evaluate.py --multirun checkpoint=RUN1,RUN2 model=metalab,alpha_tim episode.shot=1,5
#   metalab evaluate checkpoint=MODEL data=folder data.root=LABELLED     (an identifier, on each photo once)

defaults:
  - _self_
  - episode: default
  - trainer: default
  - data: demo
  - model: null
  - backbone: convnext_tiny
  - experiment: null

checkpoint: null  # a run folder, a .ckpt file or an identifier
split: test
episodes: 10000
seed: 0
keep_trained_classes: false  # classes that the model was trained or selected on are left out
output_dir: null  # a new folder under runs/ if not given
overwrite: false  # true replaces earlier results there, but never a run or an identifier
