// Conversions between the stored types and FP32, and small integer helpers.
#pragma once
#include "ptx.cuh"

template <class T> TW_DEVICE constexpr T lesser(T a, T b) { return a < b ? a : b; }
template <class T> TW_DEVICE constexpr T greater(T a, T b) { return a < b ? b : a; }
template <class T> TW_DEVICE constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

TW_DEVICE float widen(fp32 value) { return value; }
TW_DEVICE float widen(fp16 value) { return ptx::widen(value); }
TW_DEVICE float widen(bf16 value) { return ptx::from_bits((u32)value.bits << 16); }

// Two values of a 16-bit type in one register, the first in its low half.
template <class T> TW_DEVICE u32 pack(float low, float high) {
  return SAME<T, fp16> ? ptx::pack_fp16(low, high) : ptx::pack_bf16(low, high);
}

template <class T> TW_DEVICE T narrow(float value) {
  if constexpr (SAME<T, fp32>) return value;
  else return T{(u16)pack<T>(value, 0)};
}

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
