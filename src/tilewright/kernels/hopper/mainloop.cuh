// The mainloop: a Loader that fills a ring of stages, and a Multiplier that drains it into accumulators.
#pragma once
#include "operand.cuh"
#include "wgmma.cuh"

// A position in the ring. Both ends carry theirs from one tile to the next.
struct Ring {
  int stage = 0;
  u32 parity = 0;

  TW_DEVICE u32 data() const { return ptx::shared_base() + stage * STAGE_BYTES; }
  TW_DEVICE u32 full() const { return ptx::shared_base() + FULL_AT + 8 * stage; }
  TW_DEVICE u32 empty() const { return ptx::shared_base() + EMPTY_AT + 8 * stage; }

  TW_DEVICE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  TW_DEVICE void skip(int count) {
    const u32 position = stage + count;
    stage = position % STAGES, parity ^= position / STAGES & 1;
  }

  // Called by one thread. Spread over a warp's lanes, each barrier would cost a fence of its own.
  TW_DEVICE static void init() {
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      const Ring slot{stage};
      ptx::mbarrier_init(slot.full(), 1);
      ptx::mbarrier_init(slot.empty(), TEAM_WARPS * Place::TILES);
    }
  }
};

// Run by one thread.
struct Loader {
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
    const int bytes = XTile::bytes(work.rows) + YTile::bytes(work.cols);
#pragma unroll 1
    for (int block = work.k_begin; block < work.k_end; ++block) {
      ptx::mbarrier_wait(ring.empty(), ring.parity ^ 1);
      ptx::mbarrier_arrive_expecting(ring.full(), bytes);
      boxes(work, block, [&](u32 offset, const TensorMap* map, Coordinates at, u16 receivers) {
        if (receivers) ptx::tma_load_multicast(ring.data() + offset, map, at, ring.full(), receivers);
        else ptx::tma_load(ring.data() + offset, map, at, ring.full());
      });
      ring.advance();
    }
  }

  // A block must outlive its neighbours' last arrivals on its barriers.
  TW_DEVICE void drain() {
    if constexpr (Place::TILES > 1)
      for (int i = 0; i < STAGES; ++i, ring.advance()) ptx::mbarrier_wait(ring.empty(), ring.parity ^ 1);
  }

  // Calls copy(offset in the stage, map, coordinates, receivers) for each box that this block fetches for one K block.
  // `receivers` has a bit for each rank that needs the box, or is 0 if no other does.
  template <class Copy> TW_DEVICE void boxes(const Work& work, int block, Copy copy) const {
    const Place place = Place::own();
    u32 same_row = 0, same_col = 0;
    if constexpr (CLUSTER_COLS > 1)
      for (int col = 0; col < CLUSTER_COLS; ++col) same_row |= 1 << Place::rank(place.row, col, place.share);
    if constexpr (CLUSTER_ROWS > 1)
      for (int row = 0; row < CLUSTER_ROWS; ++row) same_col |= 1 << Place::rank(row, place.col, place.share);

    XTile::boxes(x, work.row, work.rows, block * TILE_K, place.col,
                 [&](u32 offset, const TensorMap* map, int col, int row) {
                   const Coordinates at{col, row, work.inner * x.inner_step, work.outer * x.outer_step};
                   copy(offset, map, at, same_row);
                 });
    YTile::boxes(y, work.col, work.cols, block * TILE_K, place.row,
                 [&](u32 offset, const TensorMap* map, int col, int row) {
                   const Coordinates at{col, row, work.inner * y.inner_step, work.outer * y.outer_step};
                   copy(X_BYTES + offset, map, at, same_col);
                 });
  }
};

// Run by each consumer warpgroup. One group of wgmmas stays in flight while the next is issued, so a stage is
// released one step late.
struct Multiplier {
  Consumer self;
  Ring ring;

  // Calls issued() once the tensor cores have been handed all of the work, and returns once they have done it.
  template <class Issued> TW_DEVICE void multiply(const Work& work, Accumulators& sums, Issued issued) {
    u32 held = 0;
    int block = work.k_begin;
#pragma unroll 1
    do {
      const u64 x = XTile::describe(ring.data() + self.first_row() / 64 * XTile::SLAB_STEP);
      const u64 y = YTile::describe(ring.data() + X_BYTES);
      ptx::mbarrier_wait(ring.full(), ring.parity);
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < TILE_K / 16; ++step)
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab)
          ptx::wgmma(sums[slab], x + (slab * XTile::SLAB_STEP + step * XTile::K_STEP) / 16,
                     y + step * YTile::K_STEP / 16, block > work.k_begin || step > 0);
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (block > work.k_begin) release(held);
      held = ring.empty();
      ring.advance();
    } while (++block < work.k_end);
    issued();
    ptx::wgmma_wait<0>();
#pragma unroll
    for (auto& slab : sums)
#pragma unroll
      for (float& sum : slab) ptx::pin(sum);
    release(held);
  }

  // Tells every loader of the multicast group, even those that sent this block nothing. That keeps the group within
  // one lap of each other at edges, where some loaders have no box to send.
  TW_DEVICE void release(u32 empty) const {
    if constexpr (Place::TILES == 1) {
      if (self.lane() == 0) ptx::mbarrier_arrive(empty);
    } else if (self.lane() < Place::TILES) {
      ptx::mbarrier_arrive_peer(ptx::peer_address(empty, Place::rank(0, 0, Place::own().share) + self.lane()));
    }
  }
};
