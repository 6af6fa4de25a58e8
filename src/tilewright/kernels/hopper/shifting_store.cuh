// The store for a 16-bit D whose rows TMA cannot write, since they start or end off 16 bytes.
//
// Each warp stages its 16 rows chunk by chunk, in two buffers by turns. A row then leaves in windows as wide as a
// chunk, moved left until they are aligned in D, so that they take their first columns from the chunk before.
// Only the few elements at each end of the tile's row are stored one by one.
#pragma once
#include "store.cuh"

struct ShiftingStore {
  static constexpr int LINE = CHUNK * 2, UNITS = CHUNK / 8;
  const OutputParams& p;
  Consumer self;

  template <int COLS> TW_DEVICE void put(const Fragment<COLS>& f, const Work& work) {
    const int lane = self.lane(), chunk = f.left & -CHUNK;
    if (f.top >= work.rows || chunk >= work.cols) return;
    if (f.left == chunk) ptx::sync_warp();  // the buffer's last readers are done
#pragma unroll
    for (int j = 0; j < COLS / 16; ++j)
      ptx::store_matrices(place(lane % 16, f.left + 16 * j + lane / 16 * 8), packed(f, 8 * j), packed(f, 8 * j + 2),
                          packed(f, 8 * j + 4), packed(f, 8 * j + 6));
    if (!ends_chunk(f.left + COLS)) return;
    ptx::sync_warp();

    const Rows rows{(u16*)GlobalTile<Output, true>{p.matrix, work}.address(f.top, 0), work.rows - f.top, work.cols};
    const bool last = chunk + CHUNK >= work.cols;
#pragma unroll 1
    for (int window = chunk; window <= chunk + last * CHUNK; window += CHUNK) send_window(rows, window);
    if (chunk == 0 || last) send_ends(rows, chunk == 0, last);
  }

  TW_DEVICE void finish() {}

  // The warp's part of D.
  struct Rows {
    u16* first;
    int count, cols;
  };

  TW_DEVICE u32 place(u32 row, u32 col) const {
    const u32 buffer = self.warp * WARP_STAGING_BYTES + col / CHUNK % 2 * (WARP_STAGING_BYTES / 2);
    return ptx::shared_base() + STAGING_AT + buffer + swizzled<LINE>(row * LINE + col % CHUNK * 2);
  }

  TW_DEVICE void send_window(const Rows& rows, int window) const {
#pragma unroll
    for (int top = 0; top < 16; top += 32 / UNITS) {
      const int row = top + self.lane() / UNITS;
      u16* const line = rows.first + row * p.matrix.row_stride;
      const int col = window + self.lane() % UNITS * 8 - (u64)line / 2 % CHUNK;
      const Unit low = ptx::load_shared<Unit>(place(row, col & -8));
      const Unit high = ptx::load_shared<Unit>(place(row, (col & -8) + 8));
      if (row < rows.count && col >= 0 && col + 8 <= rows.cols)
        ptx::store_global((Unit*)(line + col), realigned(low, high, (col & 7) * 2));
    }
  }

  // The elements before a row's first whole unit, and those after its last.
  TW_DEVICE void send_ends(const Rows& rows, bool heads, bool tails) const {
#pragma unroll
    for (int top = 0; top < 16; top += 4) {
      const int row = top + self.lane() / 8, index = self.lane() % 8;
      u16* const line = rows.first + row * p.matrix.row_stride;
      const int head = -(u64)line / 2 % 8, tail = head + (greater(rows.cols - head, 0) & -8) + index;
      const u16 first = ptx::load_shared<u16>(place(row, index)), last = ptx::load_shared<u16>(place(row, tail));
      if (heads && row < rows.count && index < lesser(head, rows.cols)) ptx::store_global(line + index, first);
      if (tails && row < rows.count && tail < rows.cols) ptx::store_global(line + tail, last);
    }
  }
};
