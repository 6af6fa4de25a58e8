// Fills a tile whose rows do not start on 16 bytes, which TMA cannot read. The loader's whole warpgroup takes part.
//
// `fetch` starts asynchronous copies of the aligned units that cover each line. They are one more than the line has
// room for, so the last goes to the stage's overhang. Once they have landed, `finish` shifts each line into place.
// A warp keeps to its own lines. A thread's lines are a multiple of 8 rows apart, so all have the same misalignment.
#pragma once
#include "operand.cuh"
#include "realign.cuh"

template <class Tile> struct Gather {
  static constexpr int UNITS = Tile::LINE / 16;  // of one line, with a thread for each
  static constexpr int PASS_LINES = WARPGROUP / UNITS, PASSES = ceil_div(Tile::LINES, PASS_LINES);
  static constexpr int BATCH = lesser(PASSES, 4);  // passes whose units are in registers at once

  const OperandParams& p;
  const u16* start;  // the aligned unit in which this thread's first line of the next fetch begins
  int shift;         // bytes into it
  u32 shifts = 0;    // 4 bits for each of the latest fetches

  TW_DEVICE static u32 thread() { return (u32)ptx::thread_index() % WARPGROUP; }
  TW_DEVICE static int first_line() { return thread() / UNITS; }
  TW_DEVICE static int unit() { return thread() % UNITS; }
  TW_DEVICE static u32 place(int pass, int ahead = 0) {
    return swizzled<Tile::LINE>((thread() + ahead) * 16) + pass * WARPGROUP * 16;
  }
  TW_DEVICE static u32 overhang_place(int pass) { return (first_line() + pass * PASS_LINES) * 16; }

  TW_DEVICE void begin(const Work& work, int origin) {
    const MatrixParams& m = p.matrix;
    const u16* matrix = (const u16*)m.data + work.outer * m.outer_stride + work.inner * m.inner_stride;
    const u16* first = matrix + Tile::offset(first_line(), 0, origin, work.k_begin * TILE_K, m.row_stride);
    shift = (u64)first % 16, start = first - shift / 2;
  }

  TW_DEVICE void fetch(u32 tile, u32 overhang, int rows, int k) {
    const i64 reach = Tile::offset(0, (PASSES - 1) * PASS_LINES, 0, 0, greater(p.matrix.row_stride, 0ll));
    if (Tile::has_margin(rows, k, p.k)) copy_lines<NO_END>(tile, overhang, rows, k);
    else if (p.end - start >= reach + 8 * (UNITS + 1)) copy_lines<ROW_END>(tile, overhang, rows, k);
    else copy_lines<ARRAY_END>(tile, overhang, rows, k);
    start += Tile::offset(0, 0, 0, TILE_K, p.matrix.row_stride);
    shifts = shifts << 4 | shift;
  }

  // Each end that the copies must look out for costs instructions. A row's end stands for that of K too.
  enum End { NO_END, ROW_END, ARRAY_END };

  template <End END> TW_DEVICE void copy_lines(u32 tile, u32 overhang, int rows, int k) const {
    const auto copy = [&](u32 to, const u16* from, int pass, int unit) {
      const int count = Tile::count(first_line(), pass * PASS_LINES, rows, k, p.k);
      const int bytes = END == NO_END ? 16 : count > 0 ? greater(0, lesser(16, shift + 2 * count - 16 * unit)) : 0;
      if (!Tile::is_wanted(first_line(), pass * PASS_LINES, rows)) return;
      from += Tile::offset(0, pass * PASS_LINES, 0, 0, p.matrix.row_stride);
      if (END != ARRAY_END || bytes == 0 || from + 8 <= p.end) ptx::copy_async(to, from, bytes);
      else copy_elements(to, from, unit == 0 ? shift : 0, bytes);
    };
    const u16* const own = ptx::settled(start + 8 * unit());
#pragma unroll(END == NO_END ? PASSES : END == ROW_END ? BATCH : 1)
    for (int pass = 0; pass < PASSES; ++pass) copy(tile + place(pass), own, pass, unit());
#pragma unroll
    for (int base = 0; base < PASSES; base += UNITS)
      if (const int pass = base + unit(); pass < PASSES)
        copy(overhang + overhang_place(pass), start + 8 * UNITS, pass, UNITS);
  }

  // For the unit in which the array ends. A cp.async would do no harm there, but compute-sanitizer would report it.
  TW_DEVICE static void copy_elements(u32 to, const u16* from, int first_byte, int end_byte) {
#pragma unroll 1
    for (int at = first_byte; at < 16; at += 2)
      ptx::store_shared<u16>(to + at, at < end_byte ? ptx::load_global(from + at / 2) : 0);
  }

  // For the fetch that has had `age` others after it.
  TW_DEVICE void finish(u32 tile, u32 overhang, int age) const {
    const auto exists = [](int pass) {
      return pass < Tile::LINES / PASS_LINES || (pass < PASSES && first_line() < Tile::LINES % PASS_LINES);
    };
#pragma unroll
    for (int base = 0; base < PASSES; base += BATCH) {
      Unit units[BATCH];
#pragma unroll
      for (int pass = base; pass < base + BATCH; ++pass)
        if (exists(pass)) {
          const u32 next = unit() + 1 < UNITS ? tile + place(pass, 1) : overhang + overhang_place(pass);
          units[pass - base] = realigned(ptx::load_shared<Unit>(tile + place(pass)), ptx::load_shared<Unit>(next),
                                         shifts >> 4 * age & 15);
        }
      ptx::sync_warp();
#pragma unroll
      for (int pass = base; pass < base + BATCH; ++pass)
        if (exists(pass)) ptx::store_shared(tile + place(pass), units[pass - base]);
    }
  }
};
