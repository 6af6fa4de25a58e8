// What the kernels for rows that start anywhere share. They move the aligned units that cover each row.
#pragma once
#include "constants.cuh"
#include "realign.cuh"

constexpr int BYTES = sizeof(Element), WIDTH = 16 / BYTES;

// Strides are in bytes.
struct Axis {
  Divisor extent;
  i64 source, destination;
};

struct Place {
  const char* from;
  char* to;
};

struct Arrays {
  Place first;
  const char* end;  // the byte after the source's highest element
  u32 axis_count;
  Axis axes[MAX_AXES];  // an index counts along several of them, from the innermost
};

// Where `rest` steps lead from a place, along the axes from `first` to before `last`.
TW_DEVICE Place locate(const Arrays& p, Place place, u32 first, u32 last, u32 rest) {
#pragma unroll 1
  for (u32 number = first; number < last; ++number) {
    const Axis& axis = p.axes[number];
    u32 index = rest;
    rest = axis.extent.divide(index);
    place.from += index * axis.source, place.to += index * axis.destination;
  }
  return place;
}

TW_DEVICE int misalignment(const char* address, u32 alignment = 16) { return (u32)(u64)address % alignment; }

// Zeros if it is not wanted. Nothing from `end` on is read. An array's first unit may start before the array does, but
// never before its allocation, which is aligned.
TW_DEVICE Unit load_unit(bool wanted, const char* aligned, const char* end) {
  Unit unit = {};
  if (wanted && aligned + 16 <= end) unit = ptx::load_global(ptx::settled((const Unit*)aligned));
  else if (wanted)
#pragma unroll 1
    for (int i = end - aligned; i--;) unit = realigned({0, 0, 0, (u32)ptx::load_global(aligned + i) << 24}, unit, 15);
  return unit;
}

// Only the elements from `first` to before `last`, either of which may lie outside the unit.
TW_DEVICE void store_unit(char* aligned, const Unit& unit, int first, int last) {
  const bool whole = first <= 0 && last >= WIDTH;
  Element* const to = ptx::settled((Element*)aligned);
  ptx::store_global_if(whole, (Unit*)to, unit);
  if (whole || last <= 0) return;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i)
    if (first <= i && i < last) ptx::store_global(to + i, (Element)(unit.at[i * BYTES / 4] >> i * BYTES % 4 * 8));
}
