// The numbers of contract/elementary.hpp, a vector at a time. Include this and the formulas in a namespace of their
// own.

struct Real {
  Floats values;

  HWY_INLINE Real(Floats vector) : values(vector) {}
  HWY_INLINE Real(float number) : values(splat(number)) {}
  [[nodiscard]] HWY_INLINE float first() const { return hn::GetLane(values); }
};

struct Word {
  Ints values;

  HWY_INLINE Word(Ints vector) : values(vector) {}
  HWY_INLINE Word(std::int32_t number) : values(hn::Set(i32s, number)) {}
  [[nodiscard]] HWY_INLINE std::int32_t first() const { return hn::GetLane(values); }
};

using Truth = hn::Mask<hn::ScalableTag<std::int32_t>>;

HWY_INLINE Real operator+(Real a, Real b) { return flushing_reals.add(a.values, b.values); }
HWY_INLINE Real operator*(Real a, Real b) { return flushing_reals.multiply(a.values, b.values); }
HWY_INLINE Real fma(Real a, Real b, Real c) { return flushing_reals.fma(a.values, b.values, c.values); }
HWY_INLINE Real rounded(DType dtype, Real x) { return round_to(format_of(dtype), x.values); }

HWY_INLINE Word operator+(Word a, Word b) { return hn::Add(a.values, b.values); }
HWY_INLINE Word operator-(Word a, Word b) { return hn::Sub(a.values, b.values); }
HWY_INLINE Word operator&(Word a, Word b) { return hn::And(a.values, b.values); }
HWY_INLINE Word operator|(Word a, Word b) { return hn::Or(a.values, b.values); }
HWY_INLINE Word operator^(Word a, Word b) { return hn::Xor(a.values, b.values); }
HWY_INLINE Word operator<<(Word a, int bits) { return hn::ShiftLeftSame(a.values, bits); }
HWY_INLINE Word operator>>(Word a, int bits) {
  return hn::BitCast(i32s, hn::ShiftRightSame(hn::BitCast(u32s, a.values), bits));
}

HWY_INLINE Truth less(Word a, Word b) { return hn::Lt(a.values, b.values); }
HWY_INLINE Truth both(Truth a, Truth b) { return hn::And(a, b); }
HWY_INLINE Real select(Truth condition, Real yes, Real no) {
  return hn::IfThenElse(hn::RebindMask(f32s, condition), yes.values, no.values);
}
HWY_INLINE Word select(Truth condition, Word yes, Word no) { return hn::IfThenElse(condition, yes.values, no.values); }

HWY_INLINE Word as_bits(Real x) { return hn::BitCast(i32s, x.values); }
HWY_INLINE Real as_real(Word bits) { return hn::BitCast(f32s, bits.values); }
HWY_INLINE Real to_real(Word integer) { return hn::ConvertTo(f32s, integer.values); }

HWY_INLINE bool holds(Truth condition) { return hn::AllTrue(i32s, condition); }
