// What the row ops compute for one element or one row. Include this after elementary.inc. A result still has to pass
// through `finished` and be rounded to its tensor's type.

/// Turns -0 into +0, so that padding cannot show.
inline Real finished(const Real& value) { return value + 0.0F; }

inline Real residual_sum(DType x_type, const Real& x, const Real& residual) { return rounded(x_type, x + residual); }

inline Real mean_of(const Real& sum, const Word& count) {
  return select(less(0, count), quotient(sum, count_to_real(count)), not_a_number());
}

/// For rms_norm, of the squares; for layer_norm, of the squared distances from the mean.
inline Real norm_factor(const Real& sum_of_squares, const Word& count, const Real& eps) {
  return inverse_sqrt(mean_of(sum_of_squares, count) + eps);
}

/// An absent weight is 1.
inline Real rms_norm_element(DType x_type, const Real& x, const Real& factor, const Real& weight) {
  return rounded(x_type, x * factor) * weight;
}

/// An absent weight is 1, and an absent bias 0.
inline Real layer_norm_element(const Real& x, const Real& mean, const Real& factor, const Real& weight,
                               const Real& bias) {
  return fma((x - mean) * factor, weight, bias);
}

/// `top` is the row's largest element that is no NaN. The terms add up to 1 or more, or to NaN.
inline Real softmax_term(const Real& x, const Real& top) { return exp_without_overflow(x - top); }
inline Real softmax_factor(const Real& sum_of_terms) { return reciprocal_of_moderate(sum_of_terms); }
inline Real softmax_element(const Real& x, const Real& top, const Real& factor) {
  return softmax_term(x, top) * factor;
}
inline Real log_softmax_shift(const Real& sum_of_terms) { return log2(sum_of_terms) * -0x1.62e43p-1F; }
inline Real log_softmax_element(const Real& x, const Real& top, const Real& shift) { return (x - top) + shift; }

/// 1 / (1 + e^-x), without overflow or cancellation on either side.
inline Real sigmoid(const Real& x) {
  const Real decay = exp_without_overflow(as_real(as_bits(x) | sign_word));
  return select(less(as_bits(x), 0), decay, Real(1.0F)) * reciprocal_of_moderate(decay + 1.0F);
}

inline Real silu_mul_element(DType x_type, const Real& x, const Real& up) {
  return rounded(x_type, x * sigmoid(x)) * up;
}

inline Real gelu_erf_element(const Real& x) { return x * fma(erf(x * 0x1.6a09e6p-1F), 0.5F, 0.5F); }
/// (1 + tanh(u)) / 2 is sigmoid(2u).
inline Real gelu_tanh_element(const Real& x) { return x * sigmoid(x * fma(x * x, 0x1.2444f2p-4F, 0x1.988454p+0F)); }

inline Real rope_first(const Real& first, const Real& second, const Real& cosine, const Real& sine) {
  return fma(first, cosine, second * sine * -1.0F);
}
inline Real rope_second(const Real& first, const Real& second, const Real& cosine, const Real& sine) {
  return fma(second, cosine, first * sine);
}

/// base^(-pair / pairs)
inline Real rope_frequency(const Real& base, const Word& pair, const Word& pairs) {
  return exp2(quotient(count_to_real(pair), count_to_real(pairs)) * log2(base) * -1.0F);
}
inline Real rope_angle(const Word& position, const Real& frequency) { return count_to_real(position) * frequency; }
