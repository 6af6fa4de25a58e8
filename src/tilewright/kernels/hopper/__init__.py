"""The Hopper family: TMA, wgmma, warp-specialised and persistent. gemm.cu is the place to start."""
