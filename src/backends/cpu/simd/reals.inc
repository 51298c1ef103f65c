// A contract's f32 operations on vectors.

// Where this holds, the kernels' callers switch the unit with `Flushing`.
constexpr bool unit_flushes = Flushing::is_available && HWY_NATIVE_FMA;

HWY_INLINE Floats flushed(Floats values) {
  return hn::IfThenElse(hn::Abs(values) < splat(0x1p-126F), hn::And(values, splat(-0.0F)), values);
}

// Flushing a result that was rounded with subnormals is right, unless it was rounded to the least normal number.
[[maybe_unused]] HWY_NOINLINE Floats fused_and_flushed(Floats a, Floats b, Floats c) {
  const Floats result = fused(flushed(a), flushed(b), flushed(c));
  if (HWY_LIKELY(hn::AllFalse(f32s, hn::Abs(result) == splat(0x1p-126F)))) return flushed(result);
  return by_lane(a, b, c, [](float x, float y, float z) { return Reals{true}.fma(x, y, z); });
}

// As `samebit::Reals`.
struct VectorReals {
  bool flushing;

  [[nodiscard]] HWY_INLINE Floats fma(Floats a, Floats b, Floats c) const {
    return in_software() ? fused_and_flushed(a, b, c) : fused(a, b, c);
  }
  [[nodiscard]] HWY_INLINE Floats multiply(Floats a, Floats b) const {
    return in_software() ? fused_and_flushed(a, b, splat(-0.0F)) : a * b;
  }
  // A sum below the least normal number is exact, so none is rounded up to it.
  [[nodiscard]] HWY_INLINE Floats add(Floats a, Floats b) const {
    return in_software() ? flushed(flushed(a) + flushed(b)) : a + b;
  }

 private:
  [[nodiscard]] HWY_INLINE bool in_software() const { return !unit_flushes && flushing; }
};

constexpr VectorReals flushing_reals{true};
