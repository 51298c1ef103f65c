// The elementary functions, as fixed sequences of flushing f32 arithmetic and integer operations. Include this in a
// namespace that defines the numbers of elementary.hpp, after <bit> and <cstdint>.
//
// A subnormal argument counts as a zero of its sign. The sign and payload of a NaN differ between devices, so they
// never decide more than which NaN comes out. The coefficients are minimax fits, rounded one at a time.

constexpr std::int32_t word_of(float value) { return std::bit_cast<std::int32_t>(value); }

inline constexpr std::int32_t sign_word = word_of(-0.0F);
inline constexpr std::int32_t infinity_word = 0x7F800000;
inline constexpr std::int32_t least_normal_word = 0x00800000;
/// Adding it rounds a value below 2^22 in magnitude to an integer, which the sum's low bits then hold.
inline constexpr float integer_rounder = 0x1.8p23F;

inline Real infinity() { return as_real(Word(infinity_word)); }
inline Real minus_infinity() { return as_real(Word(sign_word | infinity_word)); }
inline Real not_a_number() { return as_real(Word(0x7FFFFFFF)); }

inline Real operator-(const Real& a, const Real& b) { return fma(b, -1.0F, a); }
inline Word magnitude_of(const Real& x) { return as_bits(x) & 0x7FFFFFFF; }
inline Real absolute(const Real& x) { return as_real(magnitude_of(x)); }
inline Real with_sign_of(const Real& x, const Real& positive) {
  return as_real(as_bits(positive) | (as_bits(x) & sign_word));
}
inline Truth is_nan(const Real& x) { return less(infinity_word, magnitude_of(x)); }
inline Truth is_finite(const Real& x) { return less(magnitude_of(x), infinity_word); }
inline Truth is_zero(const Real& x) { return less(magnitude_of(x), least_normal_word); }
/// Whether x is `bound` or further from zero on the same side. A NaN is not.
inline Truth is_beyond(const Real& x, float bound) {
  return both(less(word_of(bound) - 1, as_bits(x)),
              less(as_bits(x), ((word_of(bound) & sign_word) | infinity_word) + 1));
}

/// Horner's rule, from the highest coefficient.
template <class... Lower>
inline Real polynomial(const Real& x, float highest, Lower... lower) {
  Real sum = highest;
  ((sum = fma(sum, x, lower)), ...);
  return sum;
}

/// The nearest f32 to an integer from 0 to 2^31 - 1.
inline Real count_to_real(const Word& count) { return fma(to_real(count >> 16), 0x1p16F, to_real(count & 0xFFFF)); }

inline constexpr float biased_rounder = integer_rounder + 127;

/// 2^(n + fraction), given n + biased_rounder, for n from -127 to 127 and a fraction of at most a half.
inline Real power_of_parts(const Real& biased, const Real& fraction) {
  return polynomial(fraction, 0x1.5bd97ap-10F, 0x1.3ce8b2p-7F, 0x1.c6b6dap-5F, 0x1.ebf9c2p-3F, 0x1.62e42ap-1F, 1.0F) *
         as_real(as_bits(biased) << 23);
}

/// exp2 of an x up to 127, or a NaN.
inline Real exp2_without_overflow(const Real& x) {
  const Real biased = x + biased_rounder;
  return select(is_beyond(x, -127.0F), Real(0.0F), power_of_parts(biased, x + (biased_rounder - biased)));
}

inline Real exp2(const Real& x) {
  const Truth is_large = is_beyond(x, 64.0F);
  const Real power = exp2_without_overflow(x + select(is_large, Real(-1.0F), Real(0.0F)));
  return select(is_beyond(x, 128.0F), infinity(), power * select(is_large, Real(2.0F), Real(1.0F)));
}

/// e^x for an x up to 88, or a NaN. The product with log2(e) is never rounded, which exp2 of it would be.
inline Real exp_without_overflow(const Real& x) {
  const Real biased = fma(x, 0x1.715476p+0F, biased_rounder);
  const Real fraction = fma(x, 0x1.4ae0cp-26F, fma(x, 0x1.715476p+0F, biased_rounder - biased));
  return select(is_beyond(x, -88.0F), Real(0.0F), power_of_parts(biased, fraction));
}

/// `result` if x is positive, normal and finite; NaN if it is negative.
inline Real for_positive(const Real& x, const Real& result, const Real& at_zero, const Real& at_infinity) {
  const Real if_positive = select(is_finite(x), result, select(is_nan(x), x, at_infinity));
  return select(is_zero(x), at_zero, select(less(as_bits(x), 0), not_a_number(), if_positive));
}

inline Real log2(const Real& x) {
  constexpr std::int32_t root_of_half = word_of(0x1.6a09e6p-1F);
  const Word offset = magnitude_of(x) - root_of_half;
  const Real exponent = to_real(((offset >> 23) ^ 0x100) - 0x100);
  const Real f = as_real((offset & 0x7FFFFF) + root_of_half) + -1.0F;
  const Real tail = polynomial(f, -0x1.4a14fep-4F, 0x1.4fac1p-3F, -0x1.8bb0e6p-3F, 0x1.ab962cp-3F, -0x1.eb184p-3F,
                               0x1.273a92p-2F, -0x1.7156c8p-2F, 0x1.ec7204p-2F, -0x1.715476p-1F);
  return for_positive(x, exponent + fma(f, 0x1.715476p+0F, tail * f * f), minus_infinity(), infinity());
}

/// 1 / x for an x from 2^-126 to 2^125, or a NaN.
inline Real reciprocal_of_moderate(const Real& x) {
  const Real minus_x = x * -1.0F;
  const Real guess = as_real(0x7EF311C7 - magnitude_of(x));
  const Real error = fma(minus_x, guess, 1.0F);
  const Real better = fma(guess, fma(error, error, error), guess);
  return fma(better, fma(minus_x, better, 1.0F), better);
}

inline Real reciprocal(const Real& x) {
  const Real significand = as_real((as_bits(x) & 0x7FFFFF) | word_of(1));
  const Real result = reciprocal_of_moderate(significand) * as_real(0x7F000000 - (as_bits(x) & infinity_word));
  const Real if_not_zero = select(is_finite(x), result, select(is_nan(x), x, Real(0.0F)));
  return with_sign_of(x, select(is_zero(x), infinity(), if_not_zero));
}

/// a / b for a b from 1 to 2^125. It is exact where the quotient is an f32 above 2^-100.
inline Real quotient(const Real& a, const Real& b) {
  const Real inverse = reciprocal_of_moderate(b);
  const Real first = a * inverse;
  return select(is_finite(first), fma(fma(first, b * -1.0F, a), inverse, first), first);
}

inline Real inverse_sqrt(const Real& x) {
  Real y = as_real(0x5F375A86 - (magnitude_of(x) >> 1));
  for (int step = 0; step < 2; ++step) {
    const Real error = fma(x * y, y, -1.0F);
    y = fma(y * error, fma(error, 0.375F, -0.5F), y);
  }
  return for_positive(x, y, with_sign_of(x, infinity()), 0.0F);
}

inline constexpr float max_angle = 0x1p22F;

/// sin(x + quarters * pi / 2), or NaN if x is above max_angle in magnitude.
inline Real turned_sine(const Real& x, int quarters) {
  const Real biased = fma(x, 0x1.45f306p-1F, integer_rounder);
  const Real turns = biased + -integer_rounder;
  const Real r = fma(turns, 0x1.ee59dap-50F, fma(turns, 0x1.777a5cp-25F, fma(turns, -0x1.921fb6p+0F, x)));
  const Real square = r * r;
  const Real sine =
      fma(polynomial(square, 0x1.6f8c54p-19F, -0x1.a02868p-13F, 0x1.111148p-7F, -0x1.555556p-3F) * square, r, r);
  const Real cosine = polynomial(square, 0x1.93d7eep-16F, -0x1.6be938p-10F, 0x1.5554cep-5F, -0x1.fffffep-2F, 1.0F);
  const Word quadrant = (as_bits(biased) & 3) + quarters;
  const Real result = as_real(as_bits(select(less(0, quadrant & 1), cosine, sine)) ^ ((quadrant & 2) << 30));
  return select(less(word_of(max_angle), magnitude_of(x)), not_a_number(), result);
}

inline Real sin(const Real& x) { return turned_sine(x, 0); }
inline Real cos(const Real& x) { return turned_sine(x, 1); }

inline Real tanh(const Real& x) {
  const Real a = absolute(x);
  const Real square = a * a;
  const Real series =
      polynomial(square, -0x1.753152p-8F, 0x1.51ffcep-6F, -0x1.b8367cp-5F, 0x1.1106fap-3F, -0x1.555532p-2F);
  const Real decay = exp_without_overflow(a * -2.0F);
  const Real if_large = fma(decay * -2.0F, reciprocal_of_moderate(decay + 1.0F), 1.0F);
  return with_sign_of(x, select(less(magnitude_of(x), word_of(0.625F)), fma(series * square, a, a), if_large));
}

inline Real erf(const Real& x) {
  const Real a = select(is_beyond(absolute(x), 4.0F), Real(4.0F), absolute(x));
  const Real series = polynomial(a * a, 0x1.4771fcp-14F, -0x1.a3515ep-11F, 0x1.53f224p-8F, -0x1.b7f71ap-6F,
                                 0x1.ce2ce6p-4F, -0x1.81273ep-2F, 0x1.06eba8p-3F);
  const Real log_of_rest = polynomial(a + -1.0F, 0x1.b78faep-13F, -0x1.3c483ap-9F, 0x1.c9fd4ep-7F, -0x1.e921f4p-5F,
                                      -0x1.37660ap+0F, -0x1.e75308p+1F, -0x1.558eaep+1F);
  const Real biased = log_of_rest + biased_rounder;
  const Real if_large = 1.0F - power_of_parts(biased, log_of_rest + (biased_rounder - biased));
  return with_sign_of(x, select(less(magnitude_of(x), word_of(1)), fma(series, a, a), if_large));
}
