"""The training loop, data parallelism, calibration and the cacheable pipeline steps."""
