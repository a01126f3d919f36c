"""Frozen pretrained encoders, their inference runtimes and the feature cache."""
