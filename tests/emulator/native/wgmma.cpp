// wgmma. An instruction is only noted when it is issued, and is carried out by the wait that covers it.
// Each sum takes its products one at a time in the order of k, so a result does not depend on the tile's shape.
#include "machine.h"

namespace emulator {
namespace {

constexpr int MMA_ROWS = 64, MMA_DEPTH = 16, MAX_MMA_COLS = 256;
using Line = float[MMA_DEPTH];
using Quad = float __attribute__((vector_size(16), aligned(4)));

struct Descriptor {
  u32 start, leading_offset, stride_offset, swizzle;

  explicit Descriptor(u64 bits)
      : start((bits & 0x3FFF) << 4), leading_offset((bits >> 16 & 0x3FFF) << 4),
        stride_offset((bits >> 32 & 0x3FFF) << 4), swizzle(256 >> (bits >> 62)) {
    if (!(bits >> 62) || bits & 0x3FFFC000C000C000)
      fault("the descriptor %#llx has no swizzle, a base offset or reserved bits, none of which is modelled", bits);
  }

  u32 k_major(u32 row, u32 k) const {
    return swizzled(start + row / 8 * stride_offset + row % 8 * swizzle + 2 * k, swizzle);
  }
  u32 row_major(u32 row, u32 k) const {
    const u32 strip = 2 * row / swizzle, along = 2 * row % swizzle;
    return swizzled(start + strip * leading_offset + k / 8 * stride_offset + k % 8 * swizzle + along, swizzle);
  }
};

void read_operand(const Mma& mma, u64 bits, int rows, bool transposed, Line* to) {
  const Descriptor descriptor(bits);
  for (int row = 0; row < rows; row += transposed ? 8 : 1)
    for (int k = 0; k < MMA_DEPTH; k += transposed ? 1 : 8) {
      const u32 address = transposed ? descriptor.row_major(row, k) : descriptor.k_major(row, k);
      const Span span = own_span(self->block->rank << RANK_SHIFT | address, UNIT, UNIT, "a wgmma");
      check_async_read(*span.block, span.offset, mma.issued_at, "a wgmma");
      const u16* from = (const u16*)span.block->data(span.offset);
      for (int i = 0; i < 8; ++i)
        (transposed ? to[row + i][k] : to[row][k + i]) =
            mma.shape.element == BF16 ? ptx::from_bits((u32)from[i] << 16) : ptx::widen(fp16{from[i]});
    }
}

// Of each 8 columns, a thread holds a Quad: two neighbours in one row, then the two that lie 8 rows below.
void carry_out(const Mma& mma) {
  static Line x[MMA_ROWS], y[MAX_MMA_COLS];
  static Quad y_quads[MAX_MMA_COLS / 2][MMA_DEPTH];
  const int cols = mma.shape.cols;
  step(cols);
  read_operand(mma, mma.x, MMA_ROWS, mma.shape.x_transposed, x);
  read_operand(mma, mma.y, cols, mma.shape.y_transposed, y);
  for (int col = 0; col < cols; col += 2)
    for (int k = 0; k < MMA_DEPTH; ++k) y_quads[col / 2][k] = Quad{y[col][k], y[col + 1][k], y[col][k], y[col + 1][k]};

  for (int first = 0; first < WARPGROUP; first += 4) {  // four threads share their rows
    const int row = first / WARP * 16 + first % WARP / 4;
    Quad x_quads[MMA_DEPTH];
    for (int k = 0; k < MMA_DEPTH; ++k) x_quads[k] = Quad{x[row][k], x[row][k], x[row + 8][k], x[row + 8][k]};
    for (int j = 0; j < cols / 8; ++j) {
      Quad sums[4];
      for (int t = 0; t < 4; ++t) sums[t] = mma.add ? ((Quad*)mma.sums[first + t])[j] : Quad{};
      for (int k = 0; k < MMA_DEPTH; ++k)
        for (int t = 0; t < 4; ++t) sums[t] += x_quads[k] * y_quads[4 * j + t][k];
      for (int t = 0; t < 4; ++t) ((Quad*)mma.sums[first + t])[j] = sums[t];
    }
  }
}

}  // namespace

void issue_mma(MmaShape shape, float* sums, u64 x, u64 y, bool add) {
  step();
  Warpgroup& group = own_warpgroup();
  const u64 place = self->mmas++ - group.finished_mmas;
  if (place == group.mmas.size()) group.mmas.push_back({shape, x, y, add, self->mma_groups, steps, {}});
  Mma& mma = group.mmas[place];
  if (mma.x != x || mma.y != y || mma.add != add || mma.shape.cols != shape.cols || mma.group != self->mma_groups)
    fault("the threads of a warpgroup disagree about a wgmma");
  mma.sums[self->index % WARPGROUP] = sums;
}

void wait_for_mmas(int pending) {
  Warpgroup& group = own_warpgroup();
  meet(group.meeting, "wgmma_wait", [&] {
    for (; !group.mmas.empty() && group.mmas[0].group + pending < self->mma_groups; group.mmas.pop_front()) {
      const Mma& mma = group.mmas[0];
      if (std::count(mma.sums, mma.sums + WARPGROUP, nullptr)) fault("only part of the warpgroup issued a wgmma");
      carry_out(mma);
      ++group.finished_mmas;
    }
  });
}

}  // namespace emulator

void ptx::wgmma_commit() { ++emulator::self->mma_groups; }
