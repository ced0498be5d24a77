"""Training: the two LightningModules, and the run that takes a network through them."""
