// Schedulers decide which block computes what. They yield Work, and know nothing of how it is done.
#pragma once
#include "numeric.cuh"

// One block's share of one output tile.
struct Work {
  int outer, inner;    // the matrix, along the two batch axes
  int row, col;        // the tile's origin
  int rows, cols;      // how much of the tile lies inside the matrix: none, where a cluster overhangs the edge
  int k_begin, k_end;  // in K blocks: at least one
};

// A block's place in its cluster: ROWS x COLS neighbouring tiles, each with its K range cut into SHARES.
template <int ROWS, int COLS, int SHARES> struct ClusterPlace {
  static constexpr int TILES = ROWS * COLS, SIZE = TILES * SHARES;
  int row, col, share;

  TW_DEVICE static ClusterPlace own() {
    const int rank = ptx::block_index() % SIZE;
    return {rank % ROWS, rank / ROWS % COLS, rank / TILES};
  }
  TW_DEVICE static int rank(int row, int col, int share) { return row + col * ROWS + share * TILES; }
};

// Division of numbers below 2^31 by a multiplication that the host has prepared.
struct Divisor {
  u32 value, multiplier, shift;

  // Returns the quotient, and leaves the remainder in x.
  TW_DEVICE u32 divide(u32& x) const {
    const u32 quotient = (u64)x * multiplier >> shift;
    x -= quotient * value;
    return quotient;
  }
};

// Each matrix is covered by a grid of cells, one cluster's tiles to a cell.
struct ScheduleParams {
  int rows, cols, k_blocks;  // of one matrix
  u32 total;                 // cells in all the matrices
  u32 grid_cols, full_bands;
  Divisor matrix_cells, inner_batch, band_cells, band_rows, last_band_rows;
};

// Deals tiles to clusters in turn. A band of rows is walked column by column, and every other band backwards,
// so that the tiles in flight share their operands in L2.
template <int TILE_ROWS, int TILE_COLS, int ROWS, int COLS, int SHARES> struct TileScheduler {
  using Place = ClusterPlace<ROWS, COLS, SHARES>;
  const ScheduleParams& p;

  TW_DEVICE u32 cell(int turn) const {
    return ptx::block_index() / Place::SIZE + turn * (ptx::block_count() / Place::SIZE);
  }
  TW_DEVICE bool has(int turn) const { return cell(turn) < p.total; }

  TW_DEVICE Work work(int turn) const {
    u32 index = cell(turn), inner = p.matrix_cells.divide(index);
    const u32 outer = p.inner_batch.divide(inner), band = p.band_cells.divide(index);
    const u32 step = band < p.full_bands ? p.band_rows.divide(index) : p.last_band_rows.divide(index);
    const u32 grid_row = band * p.band_rows.value + index, grid_col = band % 2 ? p.grid_cols - 1 - step : step;

    const Place place = Place::own();
    const int row = (grid_row * ROWS + place.row) * TILE_ROWS, col = (grid_col * COLS + place.col) * TILE_COLS;
    return {(int)outer, (int)inner, row, col,
            greater(0, lesser(TILE_ROWS, p.rows - row)), greater(0, lesser(TILE_COLS, p.cols - col)),
            p.k_blocks * place.share / SHARES, p.k_blocks * (place.share + 1) / SHARES};
  }
};
