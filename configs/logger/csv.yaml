_target_: lightning.pytorch.loggers.CSVLogger
save_dir: ${output_dir}
name: csv
