// Float formats and bit tricks. A register is a u64 with the value in its low bits.
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef int8_t s8;  typedef int16_t s16;  typedef int32_t s32;  typedef int64_t s64;
typedef __int128 s128;

#define INLINE static inline __attribute__((always_inline))
#define REINTERPRET(From, To, x) ((union { From from; To to; }){x}.to)

INLINE u64 low_bits(int count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

// Narrow floats are converted in software, so that any x86-64 and any gcc will do.
typedef struct { int exponent, fraction; } Format;
static const Format F32 = {8, 23}, TF32 = {8, 10}, F16 = {5, 10}, BF16 = {8, 7};
static const Format E5M2 = {5, 2}, E4M3 = {4, 3};

static u64 largest_finite(Format f) {
  if (f.exponent == 4) return 0x7e;  // E4M3 has no infinity
  return (low_bits(f.exponent) << f.fraction) - 1;
}

static double unpack(u64 word, Format f) {
  u64 magnitude = word & low_bits(f.exponent + f.fraction), fraction = word & low_bits(f.fraction);
  int exponent = magnitude >> f.fraction, scale = -low_bits(f.exponent - 1) - f.fraction;
  double x = magnitude > largest_finite(f) ? (fraction ? NAN : INFINITY)
             : exponent                    ? ldexp(fraction | 1 << f.fraction, exponent + scale)
                                           : ldexp(fraction, 1 + scale);
  return word >> (f.exponent + f.fraction) & 1 ? -x : x;
}

static u64 pack(double x, Format f, double (*rounded)(double), bool finite) {
  if (isnan(x)) return low_bits(f.exponent + f.fraction);
  u64 sign = (u64)(signbit(x) != 0) << (f.exponent + f.fraction), largest = largest_finite(f);
  if (isinf(x)) return sign | (largest + !finite);
  int lowest = 1 - low_bits(f.exponent - 1), exponent = ilogb(x) > lowest ? ilogb(x) : lowest;
  // A fraction that rounds up to a whole carries into the exponent.
  u64 magnitude = (u64)(exponent - lowest) << f.fraction;
  magnitude += (u64)fabs(rounded(ldexp(x, f.fraction - exponent)));
  if (magnitude <= largest) return sign | magnitude;
  bool toward_zero = rounded(copysign(0.75, x)) == 0;
  return sign | (largest + !(finite || toward_zero));
}

#define from_f32(word) REINTERPRET(u32, float, word)
#define to_f32(x) ((u64)REINTERPRET(float, u32, x))
#define to_f64(x) REINTERPRET(double, u64, x)
#define to_f16(x) pack(x, F16, rint, false)
#define to_bf16(x) pack(x, BF16, rint, false)
static double from_f64(u64 word) { return REINTERPRET(u64, double, word); }
static double from_tf32(u64 word) { return from_f32(word & 0xffffe000); }
static double from_bf16(u64 word) { return from_f32(word << 16); }
static double from_f16(u64 word) { return unpack(word, F16); }
static double from_e5m2(u64 word) { return unpack(word, E5M2); }
static double from_e4m3(u64 word) { return unpack(word, E4M3); }

static u64 saturate(double x, int width, bool is_signed) {
  s128 highest = low_bits(width - is_signed), lowest = is_signed ? -highest - 1 : 0;
  return isnan(x) ? 0 : x >= highest ? highest : x <= lowest ? lowest : (s128)x;
}

// `word` has been widened to 64 bits, so a field past its width reads zeros or its sign.
static u64 bit_field(u64 word, int start, int length, bool is_signed) {
  s128 wide = is_signed ? (s128)(s64)word : word;
  u64 field = wide >> (start < 64 ? start : 64) & low_bits(length);
  bool negative = is_signed && length && field >> (length < 64 ? length - 1 : 63);
  return negative ? field | ~low_bits(length) : field;
}

static u64 with_bit_field(u64 word, u64 field, int start, int length) {
  if (start >= 64) return word;
  u64 mask = low_bits(length) << start;
  return (word & ~mask) | (field << start & mask);
}

static u64 reverse_bits(u64 word, int width) {
  u64 reversed = 0;
  for (int n = 0; n < width; n++) reversed = reversed << 1 | (word >> n & 1);
  return reversed;
}

// Each of four nibbles picks a byte, or with its top bit set, that byte's sign.
static u64 permute_bytes(u64 bytes, u64 selectors) {
  u64 result = 0;
  for (int n = 0; n < 4; n++, selectors >>= 4) {
    s8 byte = bytes >> 8 * (selectors & 7);
    result |= (u64)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * n;
  }
  return result;
}
