"""One config of each kind of kernel. A new scheduler, mainloop, reduction or store is added here."""

CONFIGS = [
    "hopper-64x64-wg1-stages4",
    "hopper-64x32-wg1-stages3-direct-late",
    "hopper-128x96-wg2-stages3-early-prefetch2",
    "hopper-128x256-wg2-stages4-cluster2x1-band2",
    "hopper-256x80-wg2-stages3-cluster1x2",
    "hopper-192x64-wg3-stages3-cluster2x2-late-prefetch3",
    "hopper-64x128-wg2-stages3-pingpong-band1",
    "hopper-128x192-wg2-stages5-pingpong-cluster2x1",
    "hopper-64x16-wg1-stages5-swap-direct-early-prefetch5",
    "hopper-128x112-wg2-stages2-cluster2x1-swap",
    "hopper-128x160-wg2-stages4-pingpong-cluster1x2-swap",
    "hopper-64x128-wg1-stages3-cluster4x1",
    "hopper-64x16-wg1-stages4-split8-swap-direct-late",
    "hopper-128x64-wg2-stages3-split3-direct",
    "hopper-64x48-wg1-stages3-cluster1x2-split2-direct",
    "hopper-128x128-wg2-stages3-cluster2x1-split4-swap-direct",
    "hopper-192x80-wg2-stages3-pingpong-cluster1x3-swap",
    "hopper-64x16-wg1-stages4-swap-direct-stream7-late",
    "hopper-128x64-wg2-stages3-cluster2x1-stream5",
    "hopper-64x32-wg1-stages3-split2-direct-stream9",
    "hopper-64x64-wg1-stages3-gatherAB-late-prefetch2",
    "hopper-128x96-wg2-stages4-cluster2x1-gatherA",
    "hopper-128x48-wg2-stages5-pingpong-cluster2x1-swap-gatherB",
    "hopper-64x16-wg1-stages12-split2-swap-direct-gatherAB-stream6",
]
SIMT_CONFIGS = [
    "simt-1x1x4",
    "simt-4x2x4-late",
    "simt-4x4x2-lanes8",
    "simt-8x2x4-warps8-stream40-late",
    "simt-3x4x1-lanes4-warps2-stream300",
]
# Tiles in steps of 8, which copy the operand along their columns unless K is its contiguous axis.
NARROW_CONFIGS = [
    "hopper-64x8-wg1-stages8-swap-direct",
    "hopper-64x8-wg1-stages8-split6-swap-direct",
    "hopper-128x40-wg2-stages4-swap",
    "hopper-256x136-wg2-stages3-cluster1x4-swap",
    "hopper-64x24-wg1-stages4-direct",
    "hopper-128x72-wg2-stages3-cluster4x1-swap",
    "hopper-64x8-wg1-stages6-swap-direct-gatherAB-stream11",
]
