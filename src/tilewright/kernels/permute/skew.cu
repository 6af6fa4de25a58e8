// Transposes matrices whose rows start anywhere. Rows and columns here are the source's.
//
// A block brings the units that cover its tile's rows to shared memory as they lie, and gathers each unit that it
// writes from a column. The tile is skewed: each of its columns starts up to HALO rows early, where a sector of the
// destination does. So no two blocks write parts of one sector, except at the ends of the destination's rows.
#include "units.cuh"

struct Params {
  Arrays arrays;
  i64 source_pitch, destination_pitch;  // in bytes
  int rows, cols;
  Divisor down, across;  // count tiles
};

constexpr int LINES = HALO + TILE_ROWS, LINE_UNITS = TILE_COLS / WIDTH + 1;
constexpr int READS = ceil_div(LINES * LINE_UNITS, THREADS);
constexpr int LANES = 8, COLS_AT_ONCE = THREADS / LANES;  // neighbouring threads write LANES units of one column

// A spare unit after each WIDTH lines puts those LANES threads in different banks.
TW_DEVICE constexpr u32 line_offset(u32 line) { return 16 * (line * LINE_UNITS + line / WIDTH); }
static_assert(line_offset(LINES) <= SHARED_BYTES && COLS_AT_ONCE % HALO == 0);

// `corner` is where the tile's first line would start.
TW_DEVICE void read(const Params& p, const char* corner, int top, int cols) {
  Unit units[READS];
#pragma unroll
  for (int i = 0; i < READS; ++i) {
    const u32 index = ptx::thread_index() + i * THREADS, line = index / LINE_UNITS;
    const char* start = corner + line * p.source_pitch;
    const int offset = index % LINE_UNITS * 16 - misalignment(start);
    const bool wanted = line < LINES && top - HALO + line < (u32)p.rows && offset < cols * BYTES;
    units[i] = load_unit(wanted, start + offset, p.arrays.end);
  }
  ptx::allow_next_kernel();
#pragma unroll
  for (int i = 0; i < READS; ++i)
    if (const u32 index = ptx::thread_index() + i * THREADS; index < LINES * LINE_UNITS)
      ptx::store_shared(ptx::shared_base() + 16 * (index + index / (LINE_UNITS * WIDTH)), units[i]);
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

// A thread's columns all have the same skew, and lines that are WIDTH apart have the same misalignment. So it works out
// addresses for one unit only.
TW_DEVICE void write(const Params& p, const char* corner, char* to, int top, int cols) {
  const int col = ptx::thread_index() / LANES;
  to += col * p.destination_pitch;
  const int row = ptx::thread_index() % LANES * WIDTH - misalignment(to, HALO * BYTES) / BYTES;
  u32 addresses[WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    const u32 line = HALO + row + i;
    addresses[i] = ptx::shared_base() + line_offset(line) + misalignment(corner + line * p.source_pitch) + col * BYTES;
  }
  to += row * BYTES;
#pragma unroll
  for (int right = 0; right < TILE_COLS; right += COLS_AT_ONCE, to += COLS_AT_ONCE * p.destination_pitch)
    if (col + right < cols)
#pragma unroll
      for (int down = 0; down < TILE_ROWS; down += LANES * WIDTH) {
        const int first = top + row + down;
        store_unit(to + down * BYTES, gathered(addresses, line_offset(down) + right * BYTES), -first, p.rows - first);
      }
}

TW_KERNEL(THREADS, 4) KERNEL_NAME(TW_PARAMS(Params) p) {
  // Neighbouring tiles read some of the same sectors. With the shorter axis first, L2 keeps those along both.
  u32 down = ptx::block_index(), across = down, matrix;
  if (p.down.value <= p.across.value) across = p.down.divide(down), matrix = p.across.divide(across);
  else down = p.across.divide(across), matrix = p.down.divide(down);
  const auto [from, to] = locate(p.arrays, matrix);
  const int top = down * TILE_ROWS, left = across * TILE_COLS, cols = lesser(TILE_COLS, p.cols - left);
  const char* corner = from + (top - HALO) * p.source_pitch + (i64)left * BYTES;

  ptx::wait_for_previous_kernel();
  read(p, corner, top, cols);
  ptx::sync_block();
  write(p, corner, to + left * p.destination_pitch + (i64)top * BYTES, top, cols);
}
