_target_: lightning.pytorch.loggers.TensorBoardLogger
save_dir: ${output_dir}
name: tensorboard
version: ""
default_hp_metric: false
flush_secs: 10
