"""Pipeline runs on this machine and on a cluster, and batch operations on registered models."""
