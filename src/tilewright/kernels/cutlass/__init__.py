"""CUTLASS's GEMM kernels: their configs, and which of them it can build. Tilewright ranks these, and runs none."""
