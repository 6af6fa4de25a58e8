// Conversions, exact to the bit, and stand-ins for the approximate instructions.
#include "ptx.cuh"

namespace ptx {
namespace {

constexpr u32 SIGN = 0x80000000, CANONICAL_NAN = 0x7FFF;

u32 to_bits(float value) { return __builtin_bit_cast(u32, value); }
float flush(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

// Drops the low bits, rounding to nearest with ties to even.
u32 round_off(u32 bits, int dropped) { return (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped; }

u32 to_bf16(float value) { return value != value ? CANONICAL_NAN : round_off(to_bits(value), 16); }

u32 to_fp16(float value) {
  if (value != value) return CANONICAL_NAN;
  const u32 sign = (to_bits(value) & SIGN) >> 16;
  const float size = __builtin_fabsf(value);
  if (size >= 0x1p16f) return sign | 0x7C00;
  if (size < 0x1p-14f) return sign | (to_bits(size + 0.5f) - to_bits(0.5f));  // floats near 0.5 are 2^-24 apart
  return sign | round_off(to_bits(size) - ((127 - 15) << 23), 13);
}

}  // namespace

float widen(fp16 value) {
  const u32 sign = (u32)value.bits << 16 & SIGN, size = value.bits & 0x7FFF;
  if (size < 0x400) return from_bits(sign | to_bits(size * 0x1p-24f));
  return from_bits(sign | ((size << 13) + ((size < 0x7C00 ? 127 - 15 : 255 - 31) << 23)));
}

u32 pack_fp16(float low, float high) { return to_fp16(low) | to_fp16(high) << 16; }
u32 pack_bf16(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }
float fast_exp2(float x) { return flush(__builtin_exp2f(x)); }
float fast_reciprocal(float x) { return flush(1 / flush(x)); }

}  // namespace ptx
