"""The check of the CUDA path on a bare GPU machine. docs/gpu.md says how to run it."""
