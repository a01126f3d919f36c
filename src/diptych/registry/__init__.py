"""Immutable model versions in MLflow, and the event logs of their promotions and of withdrawn records."""
