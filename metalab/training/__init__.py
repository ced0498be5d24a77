"""Training: the two LightningModules, their callbacks, and the run that takes a network through both."""
