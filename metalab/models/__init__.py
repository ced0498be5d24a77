"""The networks: MetaLab, its published form and MAML, with their parts and losses."""
