// What attention computes beside its two products. Include this after row_formulas.inc, in a namespace that also has
// `larger`, in which a NaN loses, and `at_least`, which keeps a NaN.

/// The maximum of no scores. It is finite, so that differences from it are never NaN.
inline constexpr float no_peak = -0x1.fffffep127F;

/// A call's scale, in the form in which weights are computed.
struct Sharpness {
  Real rate;   ///< scale * log2(e)
  Real floor;  ///< The difference of scores whose weight would be 2^-127.
};

inline Sharpness sharpness_of(const Real& scale) {
  const Real rate = scale * 0x1.715476p+0F;
  return {rate, reciprocal_of_moderate(rate) * -127.0F};
}

/// exp2((score - peak) * rate), for a score of at most `peak`. The product is never rounded. It is exactly 1 at the
/// peak, and +0 from the floor down.
inline Real weight_of(const Real& score, const Real& peak, const Sharpness& sharpness) {
  const Real gap = at_least(score - peak, sharpness.floor);
  const Real biased = fma(gap, sharpness.rate, biased_rounder);
  return power_of_parts(biased, fma(gap, sharpness.rate, biased_rounder - biased));
}

inline Real sum_of_strands(const Real& first, const Real& second, const Real& third, const Real& fourth) {
  return (first + second) + (third + fourth);
}

/// How a segment joins the total of those before it.
struct Joint {
  Real peak;
  Real of_total, of_segment;
};

inline Joint joint_of(const Real& total_peak, const Real& segment_peak, const Sharpness& sharpness) {
  const Real peak = larger(total_peak, segment_peak);
  return {peak, weight_of(total_peak, peak, sharpness), weight_of(segment_peak, peak, sharpness)};
}

/// For the sum of weights, and for each channel of the accumulator.
inline Real joined(const Real& total, const Real& segment, const Joint& joint) {
  return fma(segment, joint.of_segment, total * joint.of_total);
}

/// What turns the accumulator into the output. The sum of weights is 0, or 1 and more, or NaN.
inline Real attention_factor(const Real& sum) { return select(is_zero(sum), Real(0.0F), reciprocal_of_moderate(sum)); }

inline Real log_sum_exp(const Real& peak, const Real& sum, const Real& scale) {
  return fma(peak, scale, log2(sum) * 0x1.62e43p-1F);
}
