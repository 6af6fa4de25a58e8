// Four wgmmas for each 16 of K, into two accumulators. The minus sign is the instruction's own.
//
// Each plane of X is read twice from shared memory. To read it once, through registers, is slower on an H100.
#pragma once
#include "complex_epilogue.cuh"
#include "multiplier.cuh"

// A K block is issued in batches. Stages are few and long, so those of the block before are released as soon as the
// first batch is under way. It must last long enough to hide that.
struct PlanarMultiplier : Drain {
  static constexpr int BATCH = TILE_COLS >= 96 ? 1 : 2;
  static_assert(SLABS == 1 && STEPS % BATCH == 0);

  template <class Issued> TW_DEVICE void multiply(const Work& work, Parts<Accumulators>& sums, Issued issued) {
    Parts<u32> last_empty = {};
    int block = work.k_begin;
#pragma unroll 1
    do {
      const Drain real = *this;
      ring.advance();
      const Drain imag = *this;
      ring.advance();
      const Parts<u64> x{real.describe_x(), imag.describe_x()}, y{real.describe_y(), imag.describe_y()};
      ptx::mbarrier_wait(real.ring.full(), real.ring.parity);
      ptx::mbarrier_wait(imag.ring.full(), imag.ring.parity);
#pragma unroll
      for (int first = 0; first < STEPS; first += BATCH) {
        ptx::wgmma_fence();
#pragma unroll
        for (int step = first; step < first + BATCH; ++step) {
          const int x_step = XTile::step(step) / 16, y_step = YTile::step(step) / 16;
          const bool add = block > work.k_begin || step > 0;
          ptx::wgmma(sums.real[0], x.real + x_step, y.real + y_step, add);
          ptx::wgmma(sums.imag[0], x.real + x_step, y.imag + y_step, add);
          ptx::wgmma_negated(sums.real[0], x.imag + x_step, y.imag + y_step, true);
          ptx::wgmma(sums.imag[0], x.imag + x_step, y.real + y_step, true);
        }
        ptx::wgmma_commit();
        if (first == 0) ptx::wgmma_wait<1>();
        if (first == 0 && block > work.k_begin) release(last_empty.real), release(last_empty.imag);
      }
      last_empty = {real.ring.empty(), imag.ring.empty()};
    } while (++block < work.k_end);
    finish(sums.real, last_empty.real, issued);
    finish(sums.imag, last_empty.imag, [] {});
  }
};
