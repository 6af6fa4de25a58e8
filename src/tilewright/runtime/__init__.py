"""Compiling, loading and launching kernels, and exchanging arrays with other libraries."""
