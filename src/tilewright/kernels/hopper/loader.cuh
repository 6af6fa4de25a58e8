// The loader's half of the mainloop: it fills the ring, and runs ahead into later tiles.
#pragma once
#include "gather.cuh"
#include "ring.cuh"

// Run by one thread. The blocks of a cluster that need the same tile take turns to load a K block for all of them.
struct TmaLoader {
  const OperandParams &x, &y;
  Ring ring;

  // Starts the first blocks on their way to L2. This is safe while an earlier kernel is still writing them,
  // because L2 is where its writes land.
  TW_DEVICE void prefetch(const Work& work, int blocks) const {
#pragma unroll 1
    for (int block = work.k_begin; block < lesser(work.k_end, work.k_begin + blocks); ++block)
      boxes(work, block, [](u32, const TensorMap* map, Coordinates at, u16) { ptx::tma_prefetch(map, at); });
  }

  TW_DEVICE void load(const Work& work) {
#pragma unroll 1
    for (int block = work.k_begin; block < work.k_end; ++block) {
      ptx::mbarrier_wait(ring.empty(), ring.parity ^ 1);
      fill(work, block);
      ring.advance();
    }
  }

  // A block must outlive its neighbours' last arrivals on its barriers.
  TW_DEVICE void drain() {
    if constexpr (Place::TILES > 1)
      for (int i = 0; i < STAGES; ++i, ring.advance()) ptx::mbarrier_wait(ring.empty(), ring.parity ^ 1);
  }

  TW_DEVICE void fill(const Work& work, int block) const {
    ptx::mbarrier_arrive_expecting(ring.full(),
                                   !GATHER_X * XTile::bytes(work.rows) + !GATHER_Y * YTile::bytes(work.cols));
    boxes(work, block, [&](u32 offset, const TensorMap* map, Coordinates at, u16 receivers) {
      if (receivers) ptx::tma_load_multicast(ring.data() + offset, map, at, ring.full(), receivers);
      else ptx::tma_load(ring.data() + offset, map, at, ring.full());
    });
  }

  // Calls copy(offset in the stage, map, coordinates, receivers) for each box that this block fetches for one K block.
  // `receivers` has a bit for each rank that needs the box, or is 0 if no other does.
  template <class Copy> TW_DEVICE void boxes(const Work& work, u32 block, Copy copy) const {
    const Place place = Place::own();
    u32 same_row = 0, same_col = 0;
    if constexpr (CLUSTER_COLS > 1)
      for (int col = 0; col < CLUSTER_COLS; ++col) same_row |= 1 << Place::rank(place.row, col, place.share);
    if constexpr (CLUSTER_ROWS > 1)
      for (int row = 0; row < CLUSTER_ROWS; ++row) same_col |= 1 << Place::rank(row, place.col, place.share);

    if (!GATHER_X && block % CLUSTER_COLS == place.col)
      XTile::boxes(x, work.row, work.rows, block * TILE_K, [&](u32 offset, const TensorMap* map, int col, int row) {
        copy(offset, map, Coordinates{col, row, work.inner * x.inner_step, work.outer * x.outer_step}, same_row);
      });
    if (!GATHER_Y && block % CLUSTER_ROWS == place.row)
      YTile::boxes(y, work.col, work.cols, block * TILE_K, [&](u32 offset, const TensorMap* map, int col, int row) {
        const Coordinates at{col, row, work.inner * y.inner_step, work.outer * y.outer_step};
        copy(X_BYTES + offset, map, at, same_col);
      });
  }
};

// Run by a whole warpgroup, which gathers one operand or both. Its warps take turns to load any other by TMA.
// A stage is finished LAG steps after it was started. The consumers hold two, and a third should be ready for them.
struct GatheringLoader {
  static constexpr int LAG = greater(1, lesser(STAGES - 3, 7));
  TmaLoader tma;
  Gather<XTile> x;
  Gather<YTile> y;
  Ring oldest;      // of the stages that are started,
  int started = 0;  // and how many they are

  TW_DEVICE GatheringLoader(const OperandParams& x, const OperandParams& y) : tma{x, y}, x{x}, y{y} {}

  TW_DEVICE static bool leads(u32 block) {
    return (ptx::warp_index() - block / Place::TILES) % 4 == 0 && ptx::elect();
  }

  TW_DEVICE void prefetch(const Work& work, int blocks) const {
    if (leads(0)) tma.prefetch(work, blocks);
  }

  TW_DEVICE void load(const Work& work) {
    Ring& ring = tma.ring;
    if constexpr (GATHER_X) x.begin(work, work.row);
    if constexpr (GATHER_Y) y.begin(work, work.col);
#pragma unroll 1
    for (int block = work.k_begin; block < work.k_end; ++block) {
      ptx::mbarrier_wait(ring.empty(), ring.parity ^ 1);
      if (leads(block)) tma.fill(work, block);
      if constexpr (GATHER_X) x.fetch(ring.data(), ring.overhang(), work.rows, block * TILE_K);
      if constexpr (GATHER_Y)
        y.fetch(ring.data() + X_BYTES, ring.overhang() + X_OVERHANG_BYTES, work.cols, block * TILE_K);
      ptx::copy_async_commit();
      ring.advance();
      if (++started > LAG) finish_oldest();
    }
  }

  TW_DEVICE void drain() {
    // Empty groups make each stage in turn the one that is LAG behind.
#pragma unroll 1
    for (int groups = started; groups < LAG; ++groups) ptx::copy_async_commit();
#pragma unroll 1
    while (started > 0) ptx::copy_async_commit(), finish_oldest();
    tma.drain();
  }

  TW_DEVICE void finish_oldest() {
    ptx::copy_async_wait<LAG>();
    ptx::sync_warp();
    --started;
    if constexpr (GATHER_X) x.finish(oldest.data(), oldest.overhang(), started);
    if constexpr (GATHER_Y) y.finish(oldest.data() + X_BYTES, oldest.overhang() + X_OVERHANG_BYTES, started);
    ptx::async_read_fence();
    ptx::sync_warp();
    if (ptx::elect()) ptx::mbarrier_arrive(oldest.full());
    oldest.advance();
  }
};

using Loader = Either<GATHERS, GatheringLoader, TmaLoader>;
