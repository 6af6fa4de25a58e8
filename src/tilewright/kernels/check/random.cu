// Fills memory with normally distributed values. Each depends only on its index and the seed.
#include "constants.cuh"
#include "numeric.cuh"

struct Params {
  Element* data;
  u64 count, seed;
};

// SplitMix64's finaliser.
TW_DEVICE u64 scramble(u64 x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return x ^ x >> 31;
}

TW_KERNEL(THREADS, 1) KERNEL_NAME(TW_PARAMS(Params) p) {
  const u64 stride = (u64)ptx::block_count() * THREADS, start = scramble(p.seed);
  for (u64 i = (u64)ptx::block_index() * THREADS + ptx::thread_index(); i < p.count; i += stride) {
    const u64 bits = scramble(start + i * 0x9E3779B97F4A7C15ull);
    const float radius = ((u32)(bits >> 40) + 1) * 0x1p-24f, angle = ((u32)bits >> 8) * 0x1p-24f * 6.28318531f;
    ptx::store_global(p.data + i, narrow<Element>(sqrtf(-2 * logf(radius)) * cosf(angle)));
  }
}
