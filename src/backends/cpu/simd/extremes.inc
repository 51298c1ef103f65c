// The comparisons that contract/attention_formulas.inc needs beside the numbers.

// `a` if it is above `b`; else `b`, even if either is a NaN. That is x86's maximum, but not Arm's.
HWY_INLINE Real above_or_else(Real a, Real b) {
#if HWY_TARGET <= HWY_SSE4
  return hn::Max(a.values, b.values);
#else
  return hn::IfThenElse(a.values > b.values, a.values, b.values);
#endif
}

// A peak is never a NaN.
HWY_INLINE Real larger(Real peak, Real x) { return above_or_else(x, peak); }
HWY_INLINE Real at_least(Real x, Real floor) { return above_or_else(floor, x); }
