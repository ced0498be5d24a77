"""Classifiers on the features of a frozen CNN: baselines, the rare-species study and the identifier."""
