"""MLflow experiment tracking: pipeline runs, step runs and step reuse."""
