// The reference product: FP64 on CUDA cores, sharing no mainloop, scheduler or epilogue with the kernels it judges.
// Beside each element it writes how far from it a right FP32 computation may land, before rounding to the output type.
#include "constants.cuh"
#include "expression.cuh"

struct Params {
  MatrixParams a, b, c;  // b as [n, k]
  InputParams bias;
  Vector<float, 2>* expected;  // [batch, m, n] pairs of a value and its slack
  i64 batch, m, n, k;
  float alpha, beta;
  Activation activation;
};

constexpr int SIDE = 64, DEPTH = 16, EACH = 4;  // a block's tile, its step along K, and a thread's rows and columns
constexpr int PANEL_BYTES = DEPTH * (SIDE + 1) * 8;
static_assert(THREADS == SIDE * SIDE / (EACH * EACH) && SHARED_BYTES == 2 * PANEL_BYTES);

template <class T> TW_DEVICE double element(const MatrixParams& p, i64 matrix, i64 row, i64 col) {
  return widen(ptx::load_global((const T*)p.data + matrix * p.inner_stride + row * p.row_stride + col * p.col_stride));
}

TW_DEVICE u32 place(int panel, int depth, int row) {
  return ptx::shared_base() + panel * PANEL_BYTES + (depth * (SIDE + 1) + row) * 8;
}

TW_DEVICE void load_panel(int panel, const MatrixParams& p, i64 matrix, i64 top, i64 rows, i64 first_k, i64 k) {
#pragma unroll
  for (int i = ptx::thread_index(); i < SIDE * DEPTH; i += THREADS) {
    const int depth = p.col_stride == 1 ? i % DEPTH : i / SIDE, row = p.col_stride == 1 ? i / DEPTH : i % SIDE;
    const bool inside = top + row < rows && first_k + depth < k;
    ptx::store_shared(place(panel, depth, row), inside ? element<Input>(p, matrix, top + row, first_k + depth) : 0.0);
  }
}

TW_DEVICE double exact_activation(double x, Activation activation) {
  if (activation == RELU) return x < 0 ? 0 : x;
  if (activation == GELU) return 0.5 * x * erfc(-x / sqrt(2.0));
  if (activation == GELU_TANH) return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  return activation == SILU ? x / (1 + exp(-x)) : x;
}

// `magnitude` is the sum of the products' absolute values. Tensor cores truncate once for each 16 of K, and on data
// of random sign the running sum is about sqrt(k) times a term: hence the factor that grows with sqrt(k).
TW_DEVICE Vector<float, 2> finish(const Params& p, i64 matrix, i64 row, i64 col, double sum, double magnitude) {
  constexpr double ULP = 0x1p-23;
  const double c = p.c.data ? p.beta * element<Output>(p.c, matrix, row, col) : 0, bias = read(p.bias, col);
  const double x = p.alpha * sum + c + bias;
  double slack = ULP * (fabs(p.alpha) * magnitude * (4 + sqrt((double)p.k) / 2) + 2 * (fabs(c) + fabs(bias)));
  if (p.activation != IDENTITY) slack = 1.13 * slack + 4 * ULP * fabs(x);  // 1.13 is the steepest activation's slope
  return {(float)exact_activation(x, p.activation), (float)slack};
}

TW_KERNEL(THREADS, 2) KERNEL_NAME(TW_PARAMS(Params) p) {
  constexpr int SPREAD = SIDE / EACH;
  const int down = ptx::thread_index() / SPREAD, across = ptx::thread_index() % SPREAD;
  const i64 grid_rows = ceil_div<i64>(p.m, SIDE), grid_cols = ceil_div<i64>(p.n, SIDE);
  for (i64 tile = ptx::block_index(); tile < p.batch * grid_rows * grid_cols; tile += ptx::block_count()) {
    const i64 matrix = tile / (grid_rows * grid_cols), top = tile / grid_cols % grid_rows * SIDE,
              left = tile % grid_cols * SIDE;
    double sums[EACH * EACH] = {}, magnitudes[EACH * EACH] = {};
    for (i64 k = 0; k < p.k; k += DEPTH) {
      load_panel(0, p.a, matrix, top, p.m, k, p.k);
      load_panel(1, p.b, matrix, left, p.n, k, p.k);
      ptx::sync_block();
#pragma unroll 2
      for (int depth = 0; depth < DEPTH; ++depth)
#pragma unroll
        for (int i = 0; i < EACH * EACH; ++i) {
          const double a = ptx::load_shared<double>(place(0, depth, down + i / EACH * SPREAD));
          const double b = ptx::load_shared<double>(place(1, depth, across + i % EACH * SPREAD));
          sums[i] += a * b, magnitudes[i] += fabs(a) * fabs(b);
        }
      ptx::sync_block();
    }
#pragma unroll
    for (int i = 0; i < EACH * EACH; ++i)
      if (const i64 row = top + down + i / EACH * SPREAD, col = left + across + i % EACH * SPREAD;
          row < p.m && col < p.n)
        ptx::store_global(p.expected + (matrix * p.m + row) * p.n + col,
                          finish(p, matrix, row, col, sums[i], magnitudes[i]));
  }
}
