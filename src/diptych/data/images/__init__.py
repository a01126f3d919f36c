"""Decoding, hashing and comparing images."""
