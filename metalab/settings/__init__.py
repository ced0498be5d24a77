"""The settings of each command: composed by Hydra, then checked and typed. Nothing here imports torch."""
