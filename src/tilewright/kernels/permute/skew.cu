// Transposes matrices whose rows start anywhere. Rows and columns here are the source's. The rows may stand for several
// axes that are one run in the destination, and the columns for several that are one in the source. So neither has a
// pitch, and a block first lists where each of its own starts.
//
// It brings the units that cover its tile's rows to shared memory as they lie, and gathers each unit that it writes
// from a column. The tile is skewed: each of its columns starts up to HALO rows early, where a sector of the
// destination does. So no two blocks write parts of one sector, except at the ends of the destination's runs.
#include "units.cuh"

struct Params {
  Arrays arrays;
  u32 first_col_axis, first_outer_axis;  // those of the rows come before both
  int rows, cols;
  Divisor down, across;  // count tiles
};

constexpr int LINES = HALO + TILE_ROWS, LINE_UNITS = TILE_COLS / WIDTH + 1;
constexpr int READS = ceil_div(LINES * LINE_UNITS, THREADS);
constexpr int LANES = 8, COLS_AT_ONCE = THREADS / LANES;  // neighbouring threads write LANES units of one column
constexpr int WRITES = TILE_ROWS / (LANES * WIDTH);       // of a thread, in each of its columns

// Where a unit lies in shared memory. A spare one after each WIDTH lines puts those LANES threads in different banks.
TW_DEVICE constexpr u32 unit_offset(u32 index) { return 16 * (index + index / (LINE_UNITS * WIDTH)); }

template <class T, int COUNT, u32 START> struct List {
  static constexpr u32 END = START + COUNT * sizeof(T);
  TW_DEVICE static T get(u32 index) { return ptx::load_shared<T>(ptx::shared_base() + START + index * sizeof(T)); }
  TW_DEVICE static void set(u32 index, T x) { ptx::store_shared(ptx::shared_base() + START + index * sizeof(T), x); }
};

// Of the first element of each line in the source, of each column in the destination, and of each line in shared memory.
// The tile overwrites the first list. Beside it, four blocks of 2-byte elements would take 32 KB more from L1.
using Sources = List<const char*, LINES, 0>;
using Destinations = List<char*, TILE_COLS, unit_offset(LINES * LINE_UNITS)>;
using Offsets = List<u16, LINES, Destinations::END>;
static_assert(Offsets::END <= SHARED_BYTES && SHARED_BYTES <= 1 << 16 && greater(LINES, TILE_COLS) <= THREADS);

// Those outside the matrix get the place of its last.
TW_DEVICE void list(const Params& p, const Place& matrix, int top, int left) {
  if (const u32 line = ptx::thread_index(); line < LINES) {
    const u32 row = lesser(top - HALO + line, (u32)p.rows - 1);
    const char* start = locate(p.arrays, matrix, 0, p.first_col_axis, row).from + (i64)left * BYTES;
    Sources::set(line, start);
    Offsets::set(line, unit_offset(line * LINE_UNITS) + misalignment(start));
  }
  if (const u32 own = THREADS - 1 - ptx::thread_index(); own < TILE_COLS) {
    const u32 col = lesser(left + own, (u32)p.cols - 1);
    Destinations::set(own, locate(p.arrays, matrix, p.first_col_axis, p.first_outer_axis, col).to + (i64)top * BYTES);
  }
}

TW_DEVICE void read(const Params& p, int top, int cols) {
  const char* starts[READS];  // all first, so that no load waits for shared memory
#pragma unroll
  for (int i = 0; i < READS; ++i)
    starts[i] = Sources::get(lesser((ptx::thread_index() + i * THREADS) / LINE_UNITS, LINES - 1));
  ptx::wait_for_previous_kernel();
  Unit units[READS];
#pragma unroll
  for (int i = 0; i < READS; ++i) {
    const u32 index = ptx::thread_index() + i * THREADS, line = index / LINE_UNITS;
    const int offset = index % LINE_UNITS * 16 - misalignment(starts[i]);
    const bool wanted = line < LINES && top - HALO + line < (u32)p.rows && offset < cols * BYTES;
    units[i] = load_unit(wanted, starts[i] + offset, p.arrays.end);
  }
  ptx::allow_next_kernel();
  ptx::sync_block();  // all have read Sources
#pragma unroll
  for (int i = 0; i < READS; ++i)
    if (const u32 index = ptx::thread_index() + i * THREADS; index < LINES * LINE_UNITS)
      ptx::store_shared(ptx::shared_base() + unit_offset(index), units[i]);
}

TW_DEVICE Unit gathered(const u32 (&addresses)[WIDTH], u32 offset) {
  Unit unit;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto element = [&](int n) -> u32 { return ptx::load_shared<Element>(addresses[4 / BYTES * i + n] + offset); };
    const auto bytes = [&](int n) { return ptx::permute(element(n), element(n + 1), 0x40); };
    if constexpr (BYTES == 1) unit.at[i] = ptx::permute(bytes(0), bytes(2), 0x5410);
    else if constexpr (BYTES == 2) unit.at[i] = ptx::permute(element(0), element(1), 0x5410);
    else unit.at[i] = element(0);
  }
  return unit;
}

// Along one axis, a thread's columns all have the same skew. So it looks up its lines again only where that changes.
static_assert(COLS_AT_ONCE % HALO == 0);
TW_DEVICE void write(const Params& p, int top, int cols) {
  const int col = ptx::thread_index() / LANES, unskewed = ptx::thread_index() % LANES * WIDTH;
  u32 addresses[WRITES][WIDTH];
  int known;
#pragma unroll
  for (int right = 0; right < TILE_COLS; right += COLS_AT_ONCE) {
    if (col + right >= cols) break;
    char* const to = Destinations::get(col + right);
    const int row = unskewed - misalignment(to, HALO * BYTES) / BYTES;
    if (right == 0 || row != known)
#pragma unroll
      for (int i = 0; i < WRITES; ++i)
#pragma unroll
        for (int n = 0; n < WIDTH; ++n)
          addresses[i][n] = ptx::shared_base() + Offsets::get(HALO + row + i * LANES * WIDTH + n) + col * BYTES;
    known = row;
#pragma unroll
    for (int i = 0; i < WRITES; ++i) {
      const int own = row + i * LANES * WIDTH, first = top + own;
      store_unit(to + own * BYTES, gathered(addresses[i], right * BYTES), -first, p.rows - first);
    }
  }
}

TW_KERNEL(THREADS, 4) KERNEL_NAME(TW_PARAMS(Params) p) {
  // Neighbouring tiles read some of the same sectors. With the shorter axis first, L2 keeps those along both.
  u32 down = ptx::block_index(), across = down, matrix;
  if (p.down.value <= p.across.value) across = p.down.divide(down), matrix = p.across.divide(across);
  else down = p.across.divide(across), matrix = p.down.divide(down);
  const int top = down * TILE_ROWS, left = across * TILE_COLS, cols = lesser(TILE_COLS, p.cols - left);
  list(p, locate(p.arrays, p.arrays.first, p.first_outer_axis, p.arrays.axis_count, matrix), top, left);
  ptx::sync_block();
  read(p, top, cols);
  ptx::sync_block();
  write(p, top, cols);
}
