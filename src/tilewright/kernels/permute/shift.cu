// Copies rows that are contiguous on both sides, and start anywhere. A thread writes one unit, which it cuts from the
// two that cover it in the source. More units to a thread are no faster.
#include "units.cuh"

struct Params {
  Arrays arrays;
  Divisor row_units;  // the most that cover a row
  u32 units;          // of all the rows
  int length;         // of a row, in elements
};

TW_KERNEL(THREADS, 8) KERNEL_NAME(TW_PARAMS(Params) p) {
  u32 index = ptx::block_index() * THREADS + ptx::thread_index();
  if (index >= p.units) return;
  auto [from, to] = locate(p.arrays, p.arrays.first, 0, p.arrays.axis_count, p.row_units.divide(index));
  const int col = index * WIDTH - misalignment(to) / BYTES;  // of the unit's first element
  from += (i64)col * BYTES, to += (i64)col * BYTES;
  const int shift = misalignment(from), high_col = col + WIDTH - shift / BYTES;

  ptx::wait_for_previous_kernel();
  const Unit low = load_unit(high_col > 0 && col < p.length, from - shift, p.arrays.end);
  const Unit high = load_unit(shift && high_col < p.length, from - shift + 16, p.arrays.end);
  ptx::allow_next_kernel();
  store_unit(to, realigned(low, high, shift), -col, p.length - col);
}
