// Vectors of f32, and their way from and to the caller's types.

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> f32s;
constexpr hn::ScalableTag<std::int32_t> i32s;
constexpr hn::ScalableTag<std::uint32_t> u32s;
constexpr hn::Rebind<std::uint16_t, hn::ScalableTag<float>> u16s;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<std::int32_t>>;
using Words = hn::Vec<hn::ScalableTag<std::uint32_t>>;
using Halves = hn::Vec<hn::Rebind<std::uint16_t, hn::ScalableTag<float>>>;

constexpr int lanes = hn::MaxLanes(f32s);
constexpr int registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
constexpr float infinity = std::numeric_limits<float>::infinity();

template <DType dtype>
using Element = std::conditional_t<dtype == DType::f32, float, std::uint16_t>;

// Calls `body` with the type as a compile-time constant.
template <class Body>
HWY_INLINE auto with_dtype(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body(std::integral_constant<DType, DType::f32>());
  if (dtype == DType::f16) return body(std::integral_constant<DType, DType::f16>());
  return body(std::integral_constant<DType, DType::bf16>());
}

constexpr int cache_line = 64;

// Fetching a stream into the first level would hold up the loads that are due. The address is an integer because it
// may lie past the data, where a prefetch has no effect.
HWY_INLINE void prefetch_to_second_level(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

HWY_INLINE Floats splat(float value) { return hn::Set(f32s, value); }
HWY_INLINE Words word(std::uint32_t value) { return hn::Set(u32s, value); }
HWY_INLINE Words words_of(Floats values) { return hn::BitCast(u32s, values); }
HWY_INLINE Floats floats_of(Words words) { return hn::BitCast(f32s, words); }

// The power of two at or below each magnitude: 0 for a subnormal, and infinity for infinity and NaN.
HWY_INLINE Floats binade(Floats values) { return hn::And(values, splat(infinity)); }

template <class Operation>
HWY_INLINE Floats by_lane(Floats a, Floats b, Floats c, const Operation& operation) {
  std::array<float, lanes> as, bs, cs;
  hn::StoreU(a, f32s, as.data());
  hn::StoreU(b, f32s, bs.data());
  hn::StoreU(c, f32s, cs.data());
  for (int lane = 0; lane < lanes; ++lane) cs[lane] = operation(as[lane], bs[lane], cs[lane]);
  return hn::LoadU(f32s, cs.data());
}

HWY_INLINE Floats fused(Floats a, Floats b, Floats sum) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, sum);
#else
  // Here Highway's MulAdd would round twice.
  return by_lane(a, b, sum, [](float x, float y, float z) { return std::fma(x, y, z); });
#endif
}

HWY_INLINE Floats decode_f16(Words bits) {
  const Words magnitude = bits & word(0x7FFF);
  const Floats normal = floats_of(hn::ShiftLeft<13>(magnitude) + word(112U << 23));
  const Floats subnormal = hn::ConvertTo(f32s, hn::BitCast(i32s, magnitude)) * splat(0x1p-24F);
  const Floats value = hn::IfThenElse(normal < splat(0x1p-14F), subnormal,
                                      hn::IfThenElse(normal < splat(0x1p16F), normal, hn::Or(normal, splat(infinity))));
  return hn::Or(value, floats_of(hn::ShiftLeft<16>(bits ^ magnitude)));
}

template <int shift>
HWY_INLINE Words shift_to_nearest_even(Words bits) {
  return hn::ShiftRight<shift>(bits + word((1U << (shift - 1)) - 1) + (hn::ShiftRight<shift>(bits) & word(1)));
}

HWY_INLINE Words encode_f16(Floats values) {
  const Floats magnitude = hn::Min(hn::Abs(values), splat(0x1p16F));
  // The last place of `anchor` is the result's, so this addition does the rounding.
  const Floats anchor = hn::Max(binade(magnitude), splat(0x1p-14F)) * splat(0x1p13F);
  const Words significand = words_of(magnitude + anchor) - words_of(anchor);
  const Words exponent = hn::ShiftRight<13>(words_of(anchor) - words_of(splat(0.5F)));
  return (exponent + significand) | (hn::ShiftRight<16>(words_of(values)) & word(0x8000));
}

// The bits of each value, rounded as `samebit::encode` does. Those of tf32 lack the 13 zeros at the end.
template <Format format>
HWY_INLINE Words encode(Floats values) {
  constexpr int dropped = format == Format::f32 ? 0 : format == Format::tf32 ? 13 : 16;
  Words bits = words_of(values);
  if constexpr (format == Format::f16) {
    bits = encode_f16(values);
  } else if constexpr (dropped != 0) {
    bits = shift_to_nearest_even<dropped>(bits);
  }
  return hn::IfThenElse(hn::RebindMask(u32s, hn::IsNaN(values)), word(0x7FFFFFFFU >> dropped), bits);
}

#if HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> f16s;

HWY_INLINE Floats widen_f16(Halves bits) { return hn::PromoteTo(f32s, hn::BitCast(f16s, bits)); }
HWY_INLINE Floats round_to_f16(Floats values) { return hn::PromoteTo(f32s, hn::DemoteTo(f16s, values)); }
#else
// Highway's own emulation loses infinity and NaN.
HWY_INLINE Floats widen_f16(Halves bits) { return decode_f16(hn::PromoteTo(u32s, bits)); }
HWY_INLINE Floats round_to_f16(Floats values) { return decode_f16(encode<Format::f16>(values)); }
#endif

// The low half of each word.
HWY_INLINE Halves narrowed(Words words) { return hn::TruncateTo(u16s, words); }

HWY_INLINE Floats round_to(Format format, Floats values) {
  if (format == Format::f16) return round_to_f16(values);
  if (format == Format::bf16) return floats_of(hn::ShiftLeft<16>(encode<Format::bf16>(values)));
  return format == Format::tf32 ? floats_of(hn::ShiftLeft<13>(encode<Format::tf32>(values))) : values;
}

template <DType dtype>
HWY_INLINE Floats load(const Element<dtype>* from) {
  if constexpr (dtype == DType::f32) {
    return hn::LoadU(f32s, from);
  } else if constexpr (dtype == DType::bf16) {
    return floats_of(hn::ShiftLeft<16>(hn::PromoteTo(u32s, hn::LoadU(u16s, from))));
  } else {
    return widen_f16(hn::LoadU(u16s, from));
  }
}

template <DType dtype>
HWY_NOINLINE Floats gather(const Element<dtype>* from, std::int64_t stride, int count) {
  std::array<Element<dtype>, lanes> elements{};
  for (int lane = 0; lane < std::min(count, lanes); ++lane) elements[lane] = from[lane * stride];
  return load<dtype>(elements.data());
}

// Reads no more than `count` elements; the other lanes are zero.
template <DType dtype>
HWY_INLINE Floats load(const Element<dtype>* from, std::int64_t stride, int count) {
  return HWY_LIKELY(stride == 1 && count >= lanes) ? load<dtype>(from) : gather<dtype>(from, stride, count);
}

template <DType dtype>
HWY_INLINE void store(Floats values, Element<dtype>* to) {
  const Words bits = encode<format_of(dtype)>(values);
  if constexpr (dtype == DType::f32) {
    hn::StoreU(floats_of(bits), f32s, to);
  } else {
    hn::StoreU(narrowed(bits), u16s, to);
  }
}

// Writes no more than `count` elements.
template <DType dtype>
HWY_INLINE void store(Floats values, Element<dtype>* to, std::int64_t stride, int count) {
  if (HWY_LIKELY(stride == 1 && count >= lanes)) return store<dtype>(values, to);
  std::array<Element<dtype>, lanes> elements;
  store<dtype>(values, elements.data());
  for (int lane = 0; lane < std::min(count, lanes); ++lane) to[lane * stride] = elements[lane];
}

template <DType dtype>
HWY_INLINE Element<dtype>* element_at(const Block& block, int row, int col) {
  return static_cast<Element<dtype>*>(block.data) + (row * block.row_stride + col * block.col_stride);
}

HWY_INLINE Floats load_from(const Block& block, int row, int col) {
  return with_dtype(block.dtype, [&](auto dtype) HWY_ATTR {
    return load<dtype()>(element_at<dtype()>(block, row, col), block.col_stride, block.cols - col);
  });
}
