"""Segmentation, word vectors and the ingredient lexicon."""
