"""The benchmark: six jobs and single kernels, on uopd and its peers."""
