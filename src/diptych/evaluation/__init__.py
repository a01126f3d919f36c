"""Retrieval metrics, their confidence intervals and the evaluation report."""
