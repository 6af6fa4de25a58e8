"""The CUDA-core family, for products too small or too thin to fill a tensor core's tile, and for FP32."""
