"""The Hopper family: TMA, wgmma and clusters, for 16-bit operands."""
