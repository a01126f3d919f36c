"""Inference with a stored model, the index, and search."""
