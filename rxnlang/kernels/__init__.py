"""What compiled kernels share: scalar numba functions that never allocate."""
