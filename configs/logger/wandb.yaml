_target_: lightning.pytorch.loggers.WandbLogger  # needs `pip install wandb`
save_dir: ${output_dir}
project: metalab
offline: false
