// The functions of `pointwise`, each for every f32. Include this after row_formulas.inc, and after <array> and
// row_ops.hpp.

inline constexpr float log2_of_e = 0x1.715476p+0F;
inline constexpr float ln2_high = 0x1.62e43p-1F, ln2_low = -0x1.05c61p-29F;

/// 2^128 is no f32, so the exponential of a large x is made at half its size and then doubled.
struct Halving {
  Real rounder, undo;
};

inline Halving halving_for(const Real& x) {
  const Truth is_large = less(word_of(64), as_bits(x));
  return {select(is_large, Real(biased_rounder - 1), Real(biased_rounder)), select(is_large, Real(2.0F), Real(1.0F))};
}

/// Up to 88 it has the bits of exp_without_overflow.
inline Real exp(const Real& x) {
  const Halving halving = halving_for(x);
  const Real biased = fma(x, log2_of_e, halving.rounder);
  const Real fraction = fma(x, 0x1.4ae0cp-26F, fma(x, log2_of_e, halving.rounder - biased));
  const Real power = power_of_parts(biased, fraction) * halving.undo;
  return select(is_beyond(x, -88.0F), Real(0.0F), select(is_beyond(x, 89.0F), infinity(), power));
}

/// 2^n * (e^r - 1) + (2^n - 1), for x = n * ln 2 + r.
inline Real expm1(const Real& x) {
  const Halving halving = halving_for(x);
  const Real biased = fma(x, log2_of_e, halving.rounder);
  const Real minus_n = halving.rounder - biased;
  const Real r = fma(minus_n, ln2_low, fma(minus_n, ln2_high, x));
  const Real tail =
      polynomial(r, 0x1.9e7796p-13F, 0x1.6d3a44p-10F, 0x1.1112d6p-7F, 0x1.5554f8p-5F, 0x1.555554p-3F, 0.5F);
  const Real power = as_real(as_bits(biased) << 23);
  const Real result = fma(power, fma(tail * r, r, r), power + -1.0F) * halving.undo;
  return select(is_beyond(x, -32.0F), Real(-1.0F), select(is_beyond(x, 89.0F), infinity(), result));
}

/// log(x) + small, where `small` joins before the last roundings.
inline Real log_plus(const Real& x, const Real& small) {
  constexpr std::int32_t root_of_half = word_of(0x1.6a09e6p-1F);
  const Word offset = magnitude_of(x) - root_of_half;
  const Real exponent = to_real(((offset >> 23) ^ 0x100) - 0x100);
  const Real f = as_real((offset & 0x7FFFFF) + root_of_half) + -1.0F;
  const Real tail = polynomial(f, -0x1.383b8p-4F, 0x1.085db6p-3F, -0x1.0f405p-3F, 0x1.226e6ep-3F, -0x1.5425cp-3F,
                               0x1.99a416p-3F, -0x1.000432p-2F, 0x1.55555p-2F, -0x1.fffff8p-2F);
  const Real rest = fma(tail * f, f, fma(exponent, ln2_low, small));
  return for_positive(x, fma(exponent, ln2_high, f + rest), minus_infinity(), infinity());
}

inline Real log(const Real& x) { return log_plus(x, 0.0F); }

inline Real log1p(const Real& x) {
  const Real sum = x + 1.0F;
  const Real lost = (x - (sum + -1.0F)) * reciprocal_of_moderate(sum);
  return log_plus(sum, select(less(magnitude_of(x), word_of(0x1p24F)), lost, Real(0.0F)));
}

/// The 96 bits of 2 / pi from the one worth 2^(2 - skipped) on, for `skipped` up to 127. It shifts by each bit of
/// `skipped` in turn, since a formula has neither tables nor shifts by a variable.
inline std::array<Word, 3> bits_of_two_over_pi(const Word& skipped) {
  std::array<Word, 7> words{0x145F306D, ~0x36377D5A, 0x3F84EAFA, 0x3EA69BB8, 0x1B6C52B3, 0x27887208, 0x3FCA2C75};
  for (int i = 0; i < 5; ++i) words[i] = select(less(0, skipped & 64), words[i + 2], words[i]);
  for (int i = 0; i < 4; ++i) words[i] = select(less(0, skipped & 32), words[i + 1], words[i]);
  for (int bits = 16; bits > 0; bits /= 2) {
    const Truth shifts = less(0, skipped & bits);
    for (int i = 0; i < 3; ++i) words[i] = select(shifts, (words[i] << bits) | (words[i + 1] >> (32 - bits)), words[i]);
    words[3] = select(shifts, words[3] << bits, words[3]);
  }
  return {words[0], words[1], words[2]};
}

struct ReducedAngle {
  Word quarters;
  Real rest;
};

/// |x| as quarter turns and the rest, for a finite x beyond max_angle. This is Payne and Hanek's reduction: the bits of
/// 2 / pi that would only add whole turns are skipped.
inline ReducedAngle reduced_far_angle(const Real& x) {
  const Real whole = to_real((as_bits(x) & 0x7FFFFF) | least_normal_word);
  const std::array<Word, 3> bits = bits_of_two_over_pi((magnitude_of(x) >> 23) - 149);
  const Real first = to_real(bits[0] >> 8) * 0x1p-22F;
  const Real second = to_real(((bits[0] & 0xFF) << 16) | (bits[1] >> 16)) * 0x1p-46F;
  const Real third = to_real(((bits[1] & 0xFFFF) << 8) | (bits[2] >> 24)) * 0x1p-70F;
  const Real fourth = to_real(bits[2] & 0xFFFFFF) * 0x1p-94F;
  // These are exact: the first product less a multiple of 8, and the second in two parts.
  const Real top = fma(whole, first, 0x1p26F - fma(whole, first, 0x1p26F));
  const Real middle = fma(whole, second, 4.0F) + -4.0F;
  const Real low = fma(whole, second, middle * -1.0F);
  const Real biased = (top + middle) + integer_rounder;
  const Real high = top + (middle + (integer_rounder - biased));
  // Near a multiple of pi / 2 these cancel, so what each step rounds away is kept.
  const Real lower = whole * third;
  const Real sum = high + low;
  const Real fraction = sum + lower;
  const Real lost_in_sums = ((high - sum) + low) + ((sum - fraction) + lower);
  const Real lost = fma(whole, fourth, lost_in_sums + fma(whole, third, lower * -1.0F));
  return {as_bits(biased) & 3, fma(fraction, 0x1.921fb6p+0F, fma(fraction, -0x1.777a5cp-25F, lost * 0x1.921fb6p+0F))};
}

/// sin(x + quarters * pi / 2). Up to max_angle it has the bits of turned_sine.
inline Real turned_sine_of_any(const Real& x, int quarters) {
  const Truth is_far = both(less(word_of(max_angle), magnitude_of(x)), is_finite(x));
  const ReducedAngle far = reduced_far_angle(x);
  const Real angle = select(is_far, as_real(as_bits(far.rest) ^ (as_bits(x) & sign_word)), x);
  const Word signed_quarters = select(less(as_bits(x), 0), 4 - far.quarters, far.quarters);
  const Word quadrant = select(is_far, signed_quarters, Word(0)) + quarters;
  return as_real(as_bits(select(less(0, quadrant & 1), cos(angle), sin(angle))) ^ ((quadrant & 2) << 30));
}

inline Real sin_of_any(const Real& x) { return turned_sine_of_any(x, 0); }
inline Real cos_of_any(const Real& x) { return turned_sine_of_any(x, 1); }

inline Real silu(const Real& x) { return x * sigmoid(x); }

/// A slope is 0 or 1 beyond `bound`, and stopping there keeps an infinity from meeting a zero.
inline Real limited(const Real& x, float bound) {
  return select(is_beyond(absolute(x), bound), with_sign_of(x, bound), x);
}

/// The slope of x * sigmoid(u), which is sigmoid(u) * (1 + x * u' * sigmoid(-u)).
inline Real gated_slope(const Real& u, const Real& x_times_slope_of_u) {
  const Real decay = exp_without_overflow(as_real(as_bits(u) | sign_word));
  const Real larger = reciprocal_of_moderate(decay + 1.0F);
  const Real if_negative = decay * larger * fma(as_real(as_bits(x_times_slope_of_u) | sign_word), larger, 1.0F);
  // The slopes at x and at -x add up to 1.
  return select(less(as_bits(u), 0), if_negative, 1.0F - if_negative);
}

inline Real silu_slope(const Real& x) {
  const Real near = limited(x, 128);
  return gated_slope(near, near);
}

inline Real gelu_tanh_slope(const Real& x) {
  const Real near = limited(x, 16);
  const Real square = near * near;
  return gated_slope(near * fma(square, 0x1.2444f2p-4F, 0x1.988454p+0F),
                     near * fma(square, 0x1.b6676cp-3F, 0x1.988454p+0F));
}

/// At -a it is e^(-a^2 / 2) * (ratio - a / sqrt(2 pi)). The ratio of the normal distribution's tail to that exponential
/// is smooth, so that nothing cancels far from 0, as it would with erf.
inline Real gelu_slope(const Real& x) {
  const Real a = absolute(limited(x, 16));
  const Real t = reciprocal_of_moderate(fma(a, 0.25F, 1.0F));
  const Real ratio = t * polynomial(a * 0.25F * t, 0x1.10228ep-5F, -0x1.35701ep-4F, -0x1.a4d5bap-6F, 0x1.7082c6p-3F,
                                    0x1.2be9a4p-4F, -0x1.988e5ep-1F, 0x1.4ef6ccp+0F, -0x1.18845p+0F, 0.5F);
  const Real minus_half = a * -0.5F;
  const Real exponent = minus_half * a;
  const Real product = exp_without_overflow(exponent) * fma(a, -0x1.988454p-2F, ratio);
  const Real if_negative = fma(product, fma(minus_half, a, exponent * -1.0F), product);
  return select(less(as_bits(x), 0), if_negative, 1.0F - if_negative);
}

/// In the order of `Function`.
inline constexpr std::array<Real (*)(const Real&), function_count> pointwise_formulas{
    exp,          expm1,      log,        log1p, sigmoid,    tanh,       erf,
    inverse_sqrt, sin_of_any, cos_of_any, silu,  silu_slope, gelu_slope, gelu_tanh_slope};
