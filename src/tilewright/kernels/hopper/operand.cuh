// An operand's tile in shared memory: how TMA fills it, and how wgmma is told to read it.
//
// TMA is slow at zero-filling rows that lie outside the tensor, so those are never asked for. They keep stale values,
// which reach only outputs that are never stored. The tail of K is zero-filled, since it reaches all of them.
#pragma once
#include "layout.cuh"

struct OperandParams {
  TensorMap map;
  TensorMap edge_map;          // its box has just the rows that are left at the matrix's edge
  int outer_step, inner_step;  // 1, or 0 along a batch axis that is broadcast
};

// wgmma's view of a swizzled tile. The two offsets are in bytes.
TW_DEVICE u64 descriptor(u32 address, int swizzle, int leading_offset, int stride_offset) {
  const u64 mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
  return (address & 0x3FFFF) >> 4 | (u64)(leading_offset >> 4) << 16 | (u64)(stride_offset >> 4) << 32 | mode << 62;
}

// The blocks of a cluster that need the same tile each load one of its PARTS for all of them.
// K is contiguous: the tile is ROWS lines of 128 bytes, and a part is some of the rows.
template <int ROWS, int PARTS> struct KMajorTile {
  static constexpr int PART_ROWS = ROWS / PARTS;
  static constexpr int K_STEP = 32, SLAB_STEP = 64 * 128;  // bytes to the next 16 of K, and to the next 64 rows

  TW_DEVICE static u64 describe(u32 address) { return descriptor(address, 128, 16, 1024); }
  TW_DEVICE static int bytes(int rows) { return rows * 128; }

  // Calls copy(offset, map, contiguous coordinate, other coordinate) for each box of one part.
  template <class Copy>
  TW_DEVICE static void boxes(const OperandParams& p, int origin, int rows, int k, int part, Copy copy) {
    const int first = part * PART_ROWS;
    const bool at_edge = first + PART_ROWS > rows && origin + first > 0;  // a matrix of one part has only `map`
    if (first < rows) copy(first * 128, at_edge ? &p.edge_map : &p.map, k, origin + first);
  }
};

// The rows' axis is contiguous: the tile is strips WIDTH wide and TILE_K deep, and a part is some of the depth.
template <int ROWS, int PARTS, int WIDTH> struct RowMajorTile {
  static constexpr int STRIPS = ROWS / WIDTH;
  static constexpr int LINE = WIDTH * 2, STRIP_BYTES = TILE_K * LINE, PART_DEPTH = TILE_K / PARTS;
  static constexpr int K_STEP = 16 * LINE, SLAB_STEP = 64 / WIDTH * STRIP_BYTES;

  TW_DEVICE static u64 describe(u32 address) { return descriptor(address, LINE, STRIP_BYTES, 8 * LINE); }
  TW_DEVICE static int bytes(int rows) { return ceil_div(rows, WIDTH) * STRIP_BYTES; }

  template <class Copy>
  TW_DEVICE static void boxes(const OperandParams& p, int origin, int rows, int k, int part, Copy copy) {
#pragma unroll(STRIPS <= 4 ? STRIPS : 1)  // the loader has too few registers to hold more boxes' coordinates
    for (int strip = 0; strip < STRIPS; ++strip)
      if (strip * WIDTH < rows)
        copy(strip * STRIP_BYTES + part * PART_DEPTH * LINE, &p.map, origin + strip * WIDTH, k + part * PART_DEPTH);
  }
};

using XTile = Either<X_K_MAJOR, KMajorTile<TILE_ROWS, CLUSTER_COLS>, RowMajorTile<TILE_ROWS, CLUSTER_COLS, 64>>;
using YTile = Either<Y_K_MAJOR, KMajorTile<TILE_COLS, CLUSTER_ROWS>, RowMajorTile<TILE_COLS, CLUSTER_ROWS, COL_UNIT>>;
