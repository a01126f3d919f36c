"""The rows of speed.py. Each module has `run_benchmark(options)`."""
