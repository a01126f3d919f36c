"""The gate, and the transitions into and out of production."""
