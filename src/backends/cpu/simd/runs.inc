// Loads and stores of up to one vector of a run. An image's rows are short and often taken at a stride of 2, so these
// cases use masks where the instruction set has them, rather than one element at a time.

// Calls `body` with a stride of 1 or 2 as a compile-time constant, and with 0 for any other.
template <class Body>
HWY_INLINE void with_known_stride(std::int64_t stride, const Body& body) {
  if (stride == 1) return body(std::integral_constant<int, 1>());
  if (stride == 2) return body(std::integral_constant<int, 2>());
  body(std::integral_constant<int, 0>());
}

#if HWY_TARGET <= HWY_AVX3
// A bit for each of `count` elements at a stride of 1 or 2.
template <int stride>
HWY_INLINE std::uint32_t run_mask(int count) {
  return (stride == 1 ? 0xFFFFU : 0x55555555U) >> (stride * (lanes - count));
}

template <DType dtype>
HWY_INLINE Floats load_masked(const Element<dtype>* from, __mmask16 mask) {
  if constexpr (dtype == DType::f32) {
    return Floats{_mm512_maskz_loadu_ps(mask, from)};
  } else {
    const Halves bits{_mm256_maskz_loadu_epi16(mask, from)};
    return dtype == DType::f16 ? widen_f16(bits) : floats_of(hn::ShiftLeft<16>(hn::PromoteTo(u32s, bits)));
  }
}

template <DType dtype>
HWY_INLINE void store_masked(Words bits, Element<dtype>* to, __mmask16 mask) {
  if constexpr (dtype == DType::f32) {
    _mm512_mask_storeu_epi32(to, mask, bits.raw);
  } else {
    _mm256_mask_storeu_epi16(to, mask, narrowed(bits).raw);
  }
}
#endif

// Reads from 1 to `lanes` elements, and nothing between them.
template <DType dtype, int known_stride>
HWY_INLINE Floats load_run(const Element<dtype>* from, std::int64_t stride, int count) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (known_stride == 1) return load_masked<dtype>(from, run_mask<1>(count));
  if constexpr (known_stride == 2) {
    const std::uint32_t mask = run_mask<2>(count);
    return hn::ConcatEven(f32s, load_masked<dtype>(from + lanes, mask >> lanes), load_masked<dtype>(from, mask));
  }
#endif
  return load<dtype>(from, known_stride == 0 ? stride : known_stride, count);
}

template <DType dtype, int known_stride>
HWY_INLINE void store_run(Floats values, Element<dtype>* to, std::int64_t stride, int count) {
#if HWY_TARGET <= HWY_AVX3
  const Words bits = encode<format_of(dtype)>(values);
  if constexpr (known_stride == 1) return store_masked<dtype>(bits, to, run_mask<1>(count));
  if constexpr (known_stride == 2) {
    const std::uint32_t mask = run_mask<2>(count);
    const auto doubled = [&](int first) HWY_ATTR {
      return hn::TableLookupLanes(bits, hn::IndicesFromVec(u32s, hn::ShiftRight<1>(hn::Iota(u32s, 2 * first))));
    };
    store_masked<dtype>(doubled(0), to, mask);
    return store_masked<dtype>(doubled(lanes / 2), to + lanes, mask >> lanes);
  }
#endif
  store<dtype>(values, to, known_stride == 0 ? stride : known_stride, count);
}

HWY_INLINE void store_floats(Floats values, float* to, int count) {
  if (count == lanes) return hn::StoreU(values, f32s, to);
  hn::BlendedStore(values, hn::FirstN(f32s, count), f32s, to);
}
