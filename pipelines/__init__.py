"""The pipeline definition."""
