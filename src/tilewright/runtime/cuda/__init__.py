"""Everything that speaks to NVIDIA's driver. Nothing here starts CUDA until it is called."""
