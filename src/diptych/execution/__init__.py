"""Execution of one pipeline step, in this process or in worker processes."""
