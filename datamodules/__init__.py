"""Images to episodes: sources, the packed store, sampling, augmentation and the DataModule."""
