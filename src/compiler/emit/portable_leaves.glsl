// Leaves in the part of the language that GLSL and MSL share. They work on integers, so they give the same bits whatever
// a device does with subnormals, and however it rounds its conversions.
// The dialect supplies LEAF, FLUSHES, EMULATES, PACKS_F16, ulong, as_bits, as_real and top_bit, and native arithmetic
// unless EMULATES.

LEAF int quotient(int a, int b) { return int(uint(a) / uint(b)); }
LEAF int modulo(int a, int b) { return int(uint(a) % uint(b)); }
LEAF int shl(int a, int b) { return int(uint(a) << b); }
LEAF int shr(int a, int b) { return int(uint(a) >> b); }

LEAF int byte_product(int unsigned_bytes, int signed_bytes, int shift) {
  return (shr(unsigned_bytes, shift) & 0xff) * (shl(signed_bytes, 24 - shift) >> 24);
}
LEAF int dot_bytes(int a, int b, int sum) {
  return sum + byte_product(a, b, 0) + byte_product(a, b, 8) + byte_product(a, b, 16) + byte_product(a, b, 24);
}

LEAF int magnitude_of(float value) { return as_bits(value) & 0x7fffffff; }
LEAF int sign_of(float value) { return as_bits(value) & ~0x7fffffff; }
LEAF bool is_nan(float value) { return magnitude_of(value) > 0x7f800000; }
LEAF float canonical(float value) { return as_real(is_nan(value) ? 0x7fffffff : as_bits(value)); }

// A NaN loses, and +0 is above -0.
LEAF int rank_of(float value) {
  return is_nan(value) ? ~0x7fffffff : as_bits(value) ^ ((as_bits(value) >> 31) & 0x7fffffff);
}
LEAF float max_real(float a, float b) { return canonical(rank_of(a) < rank_of(b) ? b : a); }
LEAF float max_or_nan(float a, float b) { return is_nan(a) || is_nan(b) ? as_real(0x7fffffff) : max_real(a, b); }

LEAF int shift_to_nearest_even(int bits, int shift) {
  return shr(int(uint(bits) + uint((1 << (shift - 1)) - 1 + (shr(bits, shift) & 1))), shift);
}

// Choosing between plain variables takes no branch.
LEAF int unless_nan(float value, int bits) { return is_nan(value) ? 0x7fff : bits; }
LEAF int encode_bf16(float value) { return unless_nan(value, shift_to_nearest_even(as_bits(value), 16)); }
LEAF int encode_f16(float value) {
  int magnitude = magnitude_of(value);
  int normal = min(shift_to_nearest_even(magnitude - 0x38000000, 13), 0x7c00);
  int subnormal = shift_to_nearest_even((magnitude & 0x7fffff) | 0x800000, clamp(126 - (magnitude >> 23), 1, 25));
  return unless_nan(value, shr(sign_of(value), 16) | (magnitude < 0x38800000 ? subnormal : normal));
}
LEAF int pack_bf16(float low, float high) { return encode_bf16(low) | shl(encode_bf16(high), 16); }
#if PACKS_F16
LEAF int pack_f16(float low, float high) { return int(packHalf2x16(vec2(canonical(low), canonical(high)))); }
#else
LEAF int pack_f16(float low, float high) { return encode_f16(low) | shl(encode_f16(high), 16); }
#endif

LEAF float widen_bf16(int word) { return as_real(shl(word, 16)); }
LEAF float widen_f16(int word) {
  int magnitude = word & 0x7fff;
  int normal = (magnitude << 13) + (magnitude < 0x7c00 ? 0x38000000 : 0x70000000);
  // The product is exact, and normal in f32.
  int subnormal = as_bits(float(magnitude) * as_real(0x33800000));
  return as_real(shl(word & 0x8000, 16) | (magnitude < 0x400 ? subnormal : normal));
}
LEAF float widen_upper_f16(int word) { return widen_f16(shr(word, 16)); }

LEAF float round_bf16(float value) { return widen_bf16(encode_bf16(value)); }
LEAF float round_f16(float value) { return widen_f16(encode_f16(value)); }
LEAF float round_tf32(float value) {
  return as_real(shl(is_nan(value) ? 0x3ffff : shift_to_nearest_even(as_bits(value), 13), 13));
}

#if EMULATES || !FLUSHES

#ifndef NOT_UNIFORM
#define NOT_UNIFORM(word) (word)
#endif

LEAF int operand_magnitude(float value, bool flushes) {
  return flushes && magnitude_of(value) < 0x800000 ? 0 : magnitude_of(value);
}
LEAF int exponent_of(int magnitude) { return max(magnitude >> 23, 1); }
LEAF ulong significand_of(int magnitude) { return ulong(magnitude - ((exponent_of(magnitude) - 1) << 23)); }
LEAF int top_bit_of_long(ulong bits) {
  return uint(bits >> 32) != 0u ? 32 + top_bit(uint(bits >> 32)) : top_bit(uint(bits));
}

// The magnitude's bits, given a significand whose leading one is bit 62, and that bit's biased exponent.
LEAF int round_significand(ulong significand, int exponent, bool flushes) {
  int field = clamp(exponent, flushes ? -1 : 1, 254);
  int dropped = min(39 + max(field - exponent, 0), 63);
  ulong halfway = ulong(1) << (dropped - 1);
  int bits = (field - 1) * 0x800000 +
             int((significand + halfway - ulong(1) + ((significand >> dropped) & ulong(1))) >> dropped);
  if (exponent > 254) return 0x7f800000;
  return exponent < -23 || (flushes && bits < 0x800000) ? 0 : bits;
}

LEAF float emulated_fma(float a, float b, float c, bool flushes) {
  int left = operand_magnitude(a, flushes), right = operand_magnitude(b, flushes);
  int addend = operand_magnitude(c, flushes);
  int product_sign = sign_of(a) ^ sign_of(b);
  bool subtracts = product_sign != sign_of(c);

  // Both terms get their leading one in bit 61, which leaves 14 clear bits below the product.
  ulong product = significand_of(left) * significand_of(right);
  ulong other = significand_of(addend);
  int product_top = top_bit_of_long(product | ulong(1)), other_top = top_bit(uint(other) | 1u);
  int product_exponent = exponent_of(left) + exponent_of(right) + product_top - 173;
  int other_exponent = addend == 0 ? -999 : exponent_of(addend) + other_top - 23;
  product <<= 61 - product_top;
  other <<= 61 - other_top;

  bool product_leads = product_exponent > other_exponent || (product_exponent == other_exponent && product >= other);
  ulong larger = product_leads ? product : other;
  ulong smaller = product_leads ? other : product;
  int gap = min(abs(product_exponent - other_exponent), 63);
  // Whatever is shifted out still counts in the last bit, so the sum is rounded once.
  smaller = (smaller >> gap) | ulong((smaller >> gap << gap) != smaller);
  ulong sum = subtracts ? larger - smaller : larger + smaller;
  int top = top_bit_of_long(sum | ulong(1));
  int bits = (product_leads ? product_sign : sign_of(c)) |
             round_significand(sum << (62 - top), max(product_exponent, other_exponent) + top - 61, flushes);

  if (sum == ulong(0)) bits = 0;
  if (left == 0 || right == 0) bits = addend == 0 ? product_sign & sign_of(c) : as_bits(c);
  if (addend >= 0x7f800000) bits = as_bits(c);
  if (max(left, right) >= 0x7f800000) {
    bool is_invalid = max(max(left, right), addend) > 0x7f800000 || min(left, right) == 0 ||
                      (addend == 0x7f800000 && subtracts);
    bits = is_invalid ? 0x7fffffff : product_sign | 0x7f800000;
  }
  return as_real(NOT_UNIFORM(bits));
}

#endif

#if EMULATES
LEAF float fma_rn(float a, float b, float c) { return emulated_fma(a, b, c, FLUSHES != 0); }
LEAF float add_rn(float a, float b) { return fma_rn(a, as_real(0x3f800000), b); }
LEAF float mul_rn(float a, float b) { return fma_rn(a, b, as_real(~0x7fffffff)); }
#endif

#if FLUSHES
LEAF float fma_ftz(float a, float b, float c) { return fma_rn(a, b, c); }
LEAF float add_ftz(float a, float b) { return add_rn(a, b); }
LEAF float mul_ftz(float a, float b) { return mul_rn(a, b); }
#else
LEAF float fma_ftz(float a, float b, float c) { return emulated_fma(a, b, c, true); }
LEAF float add_ftz(float a, float b) { return fma_ftz(a, as_real(0x3f800000), b); }
LEAF float mul_ftz(float a, float b) { return fma_ftz(a, b, as_real(~0x7fffffff)); }
#endif
