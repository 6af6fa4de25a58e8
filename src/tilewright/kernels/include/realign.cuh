// Memory moves fastest in aligned units of 16 bytes. Rows that start anywhere are moved so too, and shifted between.
#pragma once
#include "numeric.cuh"

using Unit = Vector<u32, 4>;

// The 16 bytes that start `shift` bytes into `low`, and run on into `high`. The shift is below 16.
TW_DEVICE Unit realigned(const Unit& low, const Unit& high, u32 shift) {
  u32 words[8] = {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
  Unit unit;
#pragma unroll
  for (int i = 0; i < 4; ++i) unit.at[i] = ptx::funnel_right(words[i], words[i + 1], 8 * shift);
  return unit;
}

// Where TMA's swizzle puts a byte of a buffer whose lines are LINE bytes long.
template <int LINE> TW_DEVICE u32 swizzled(u32 offset) { return offset ^ (offset >> 7 & (LINE / 16 - 1)) << 4; }
