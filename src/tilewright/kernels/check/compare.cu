// Judges every element of a buffer that was filled with 0xFF bytes, a NaN, before a kernel wrote D into it.
// Those of D must match the reference. Those before it, after it and between its rows must be untouched.
#include "constants.cuh"
#include "numeric.cuh"

struct Params {
  const Output* data;  // D's first element
  const Vector<float, 2>* expected;
  u64* faults;  // counts of wrong elements, and of writes outside D
  i64 first, end;  // the buffer, in elements from `data`
  i64 rows, cols, pitch;
};

// What rounding to the output type may add: half a unit in the last place, and half of FP16's smallest step.
constexpr float RELATIVE = SAME<Output, bf16> ? 0x1p-8f : SAME<Output, fp16> ? 0x1p-11f : 0x1p-23f;
constexpr float ABSOLUTE = SAME<Output, fp16> ? 0x1p-25f : 0;

TW_KERNEL(THREADS, 1) KERNEL_NAME(TW_PARAMS(Params) p) {
  using Bits = Either<sizeof(Output) == 2, u16, u32>;
  const i64 stride = (i64)ptx::block_count() * THREADS;
  u64 wrong = 0, stray = 0;
  for (i64 i = p.first + (i64)ptx::block_index() * THREADS + ptx::thread_index(); i < p.end; i += stride) {
    const i64 row = i < 0 ? p.rows : i / p.pitch, col = i - row * p.pitch;
    if (row < p.rows && col < p.cols) {
      const Vector<float, 2> expected = ptx::load_global(p.expected + row * p.cols + col);
      const float value = expected.at[0], slack = expected.at[1];
      wrong +=
          !(fabsf(widen(ptx::load_global(p.data + i)) - value) <= slack + RELATIVE * (fabsf(value) + slack) + ABSOLUTE);
    } else {
      stray += ptx::load_global((const Bits*)p.data + i) != (Bits)~0u;
    }
  }
  if (wrong) ptx::add_global(p.faults, wrong);
  if (stray) ptx::add_global(p.faults + 1, stray);
}
