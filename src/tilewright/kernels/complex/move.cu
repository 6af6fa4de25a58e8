// Moves complex matrices from one arrangement of their parts to another, with any strides on either side. A block
// takes a tile whose shape the host fits to the matrix. Neighbouring threads read along the source's denser axis and
// write along the destination's. Where those differ, the tile passes through shared memory.
//
// What FINISHES a product may add a second source to the first, and applies alpha, the bias and C. With real scalars it
// rounds as a real product's epilogue does. Any other move may write a second destination.
#include "constants.cuh"
#include "precise.cuh"

enum Order : int { APART, REAL_FIRST, IMAG_FIRST };  // of parts that can move in one access

struct Parts {
  MatrixParams real, imag;  // either may have no data
  float real_sign, imag_sign;
  Order order;
};

struct Number {
  InputParams real, imag;
  double real_value, imag_value;  // from the host
};

struct Params {
  Parts source, destination, second, c;
  Number alpha, beta, bias;
  Storage c_storage;
  i64 rows, cols;
  u32 row_bits, col_bits;  // of a place in the tile
  int reads_downwards, writes_downwards;
  Divisor across, down, inner_batch;  // the first two count tiles
};

struct Complex {
  Real real, imag;
};

struct Tile {
  u32 outer, inner;
  i64 top, left;
};

// A thread's elements of a tile, which are evenly spaced. Along the axis that neighbouring threads follow, a tile is
// either no longer than THREADS, or so long that it has one line.
struct Walk {
  const Params& p;
  const Tile& tile;
  u32 row, col, row_step, col_step;
  int room;  // along the axis of the steps, from the first element to the matrix's edge

  TW_DEVICE Walk(const Params& p, const Tile& tile, bool downwards) : p(p), tile(tile) {
    const u32 thread = ptx::thread_index(), bits = downwards ? p.row_bits : p.col_bits, lines = THREADS >> bits;
    const u32 along = thread & (1 << bits) - 1, line = thread >> bits, step = lines ? lines : THREADS;
    const bool steps_down = downwards == (lines == 0);
    row = downwards ? along : line, col = downwards ? line : along;
    row_step = steps_down ? step : 0, col_step = step - row_step;
    const int rows = lesser<i64>(p.rows - tile.top, EACH * THREADS) - row;
    const int cols = lesser<i64>(p.cols - tile.left, EACH * THREADS) - col;
    room = lesser(rows, cols) <= 0 ? 0 : steps_down ? rows : cols;
  }

  TW_DEVICE bool has(int i) const { return i * (int)(row_step + col_step) < room; }

  // Calls visit(i, address) for each element that lies inside the matrix.
  template <class T, class Visit> TW_DEVICE void for_each(const MatrixParams& m, Visit visit) const {
    const i64 matrix = tile.outer * m.outer_stride + tile.inner * m.inner_stride;
    const i64 step = row_step * m.row_stride + col_step * m.col_stride;
    T* at = ptx::settled((T*)m.data + matrix + (tile.top + row) * m.row_stride + (tile.left + col) * m.col_stride);
#pragma unroll
    for (int i = 0; i < EACH; ++i, at = ptx::settled(at + step))
      if (has(i)) visit(i, at);
  }

  // In shared memory. A spare slot for each row, or each 32 elements, spreads a column over all the banks.
  TW_DEVICE u32 slot(int i) const {
    const u32 index = (row << p.col_bits | col) + i * (row_step << p.col_bits | col_step);
    return ptx::shared_base() + (index + (index >> greater(p.col_bits, 5u))) * sizeof(Complex);
  }
};

template <class T> TW_DEVICE Real as_real(T value) {
  if constexpr (SAME<T, fp64>) return value;
  else return widen(value);
}

// Values stay raw until all the loads are issued, or each would wait for the one before.
template <class T> TW_DEVICE void load(const Walk& walk, const Parts& from, Complex (&values)[EACH]) {
  T real[EACH] = {}, imag[EACH] = {};
  if (from.order == REAL_FIRST) {
    walk.for_each<T>(from.real, [&](int i, T* at) {
      const auto pair = ptx::load_global((const Vector<T, 2>*)at);
      real[i] = pair.at[0], imag[i] = pair.at[1];
    });
  } else {
    walk.for_each<T>(from.real, [&](int i, T* at) { real[i] = ptx::load_global(at); });
    if (from.imag.data) walk.for_each<T>(from.imag, [&](int i, T* at) { imag[i] = ptx::load_global(at); });
  }
#pragma unroll
  for (int i = 0; i < EACH; ++i) values[i] = {as_real(real[i]) * from.real_sign, as_real(imag[i]) * from.imag_sign};
}

TW_DEVICE void store(const Walk& walk, const Parts& to, const Complex (&values)[EACH]) {
  using Pair = Vector<Output, 2>;
  const auto real = [&](int i) { return narrow<Output>(values[i].real * to.real_sign); };
  const auto imag = [&](int i) { return narrow<Output>(values[i].imag * to.imag_sign); };
  if (to.order == REAL_FIRST) {
    walk.for_each<Output>(to.real, [&](int i, Output* at) { ptx::store_global((Pair*)at, Pair{real(i), imag(i)}); });
  } else if (to.order == IMAG_FIRST) {
    walk.for_each<Output>(to.imag, [&](int i, Output* at) { ptx::store_global((Pair*)at, Pair{imag(i), real(i)}); });
  } else {
    walk.for_each<Output>(to.real, [&](int i, Output* at) { ptx::store_global(at, real(i)); });
    walk.for_each<Output>(to.imag, [&](int i, Output* at) { ptx::store_global(at, imag(i)); });
  }
}

TW_DEVICE Complex value_of(const Number& number, i64 index = 0) {
  return {(Real)read_precisely(number.real, number.real_value, index),
          (Real)read_precisely(number.imag, number.imag_value, index)};
}

TW_DEVICE float fused(float a, float b, float c) { return fmaf(a, b, c); }
TW_DEVICE double fused(double a, double b, double c) { return fma(a, b, c); }

// A real factor keeps an infinity in one part out of the other.
TW_DEVICE Complex multiply_add(Complex factor, Complex x, Complex sum) {
  sum = {fused(factor.real, x.real, sum.real), fused(factor.real, x.imag, sum.imag)};
  if (factor.imag == 0) return sum;
  return {fused(-factor.imag, x.imag, sum.real), fused(factor.imag, x.real, sum.imag)};
}

TW_DEVICE void finish(const Params& p, const Walk& walk, Complex (&values)[EACH]) {
  const Complex alpha = value_of(p.alpha), beta = p.c.real.data ? value_of(p.beta) : Complex{};
  Complex bias = {};
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    if (p.bias.real.data && (i == 0 || walk.col_step) && walk.has(i))
      bias = value_of(p.bias, walk.tile.left + walk.col + i * walk.col_step);
    values[i] = multiply_add(alpha, values[i], bias);
  }
  if (beta.real == 0 && beta.imag == 0) return;  // as in BLAS, that ignores even a NaN in C
  Complex c[EACH];
  if (p.c_storage == AS_FP16) load<fp16>(walk, p.c, c);
  else if (p.c_storage == AS_BF16) load<bf16>(walk, p.c, c);
  else if (p.c_storage == AS_FP32) load<fp32>(walk, p.c, c);
  else load<Real>(walk, p.c, c);
#pragma unroll
  for (int i = 0; i < EACH; ++i) values[i] = multiply_add(beta, c[i], values[i]);
}

TW_KERNEL(THREADS, FINISHES ? 3 : 4) KERNEL_NAME(TW_PARAMS(Params) p) {
  u32 across = ptx::block_index(), down = p.across.divide(across), inner = p.down.divide(down);
  const u32 outer = p.inner_batch.divide(inner);
  const Tile tile = {outer, inner, (i64)down << p.row_bits, (i64)across << p.col_bits};
  const Walk reading(p, tile, p.reads_downwards), writing(p, tile, p.writes_downwards);

  Complex values[EACH];
  ptx::wait_for_previous_kernel();
  load<Input>(reading, p.source, values);
  if (FINISHES && p.second.real.data) {
    Complex more[EACH];
    load<Input>(reading, p.second, more);
#pragma unroll
    for (int i = 0; i < EACH; ++i) values[i].real += more[i].real, values[i].imag += more[i].imag;
  }
  ptx::allow_next_kernel();
  if (p.reads_downwards != p.writes_downwards) {
    using Pair = Vector<Real, 2>;
#pragma unroll
    for (int i = 0; i < EACH; ++i) ptx::store_shared(reading.slot(i), Pair{values[i].real, values[i].imag});
    ptx::sync_block();
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      const Pair pair = ptx::load_shared<Pair>(writing.slot(i));
      values[i] = {pair.at[0], pair.at[1]};
    }
  }
  if constexpr (FINISHES) finish(p, writing, values);
  store(writing, p.destination, values);
  if (!FINISHES && p.second.real.data) store(writing, p.second, values);
}
