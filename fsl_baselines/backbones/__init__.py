"""Frozen backbones: pretrained by timm or fine-tuned here, and the cache of their features."""
