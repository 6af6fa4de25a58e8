// Copies an array with any strides to one whose rows are contiguous and start on 16 bytes.
// Each thread gathers 16 bytes of one row; a warp's narrow loads fall on the same cache lines.
#include "constants.cuh"
#include "fragment.cuh"

struct Params {
  MatrixParams source;
  Element* destination;
  u64 inner_batch, rows, cols;
  u64 pitch;   // of the destination, in vectors
  u64 vectors; // in all of it
};

TW_KERNEL(THREADS, 1) KERNEL_NAME(TW_PARAMS(Params) p) {
  constexpr int WIDTH = 16 / sizeof(Element);
  const MatrixParams& from = p.source;
  const u64 stride = (u64)ptx::block_count() * THREADS;
  for (u64 index = (u64)ptx::block_index() * THREADS + ptx::thread_index(); index < p.vectors; index += stride) {
    const u64 line = index / p.pitch, matrix = line / p.rows, outer = matrix / p.inner_batch;
    const i64 col = (index - line * p.pitch) * WIDTH, row = line - matrix * p.rows,
              inner = matrix - outer * p.inner_batch;
    const Element* source = (const Element*)from.data + (i64)outer * from.outer_stride + inner * from.inner_stride +
                            row * from.row_stride + col * from.col_stride;
    Vector<Element, WIDTH> vector = {};
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      if ((u64)col + i < p.cols) vector.at[i] = ptx::load_global(source + i * from.col_stride);
    ptx::store_global((Vector<Element, WIDTH>*)p.destination + index, vector);
  }
}
