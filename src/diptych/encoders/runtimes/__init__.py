"""Inference backends for the frozen encoders: PyTorch on a CPU, OpenVINO and CUDA."""
