"""A user's own Triton matmul: its configs, which of them can run, and a typical kernel to measure them on."""
