// The integer-dot contract. A lane is one output, and takes a quad of weights at a time.

using RunCodes = std::array<Words, 4>;
using RunQuads = std::array<std::uint32_t, 4>;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
constexpr hn::ScalableTag<std::int16_t> i16s;
using Shorts = hn::Vec<hn::ScalableTag<std::int16_t>>;

// Highway 1.0 has no products of bytes.
HWY_INLINE Shorts pair_sums(Words unsigned_bytes, Words signed_bytes) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#else
  return {_mm_maddubs_epi16(unsigned_bytes.raw, signed_bytes.raw)};
#endif
}

// Adds `factor` times a run's dot product. Sums stay in 16 bits for as long as they cannot saturate or wrap there.
template <int bits>
HWY_INLINE Ints add_run(Ints sum, const RunCodes& codes, const RunQuads& quads, std::int16_t factor = 1) {
  if constexpr (bits == 8) {
    RunCodes low, high;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      low[i] = codes[i] & word(0x0F0F0F0F);
      high[i] = hn::ShiftRight<4>(codes[i]) & word(0x0F0F0F0F);
    }
    return add_run<4>(add_run<4>(sum, low, quads), high, quads, 16);
  } else {
    constexpr int together = bits <= 5 ? 4 : 2;
    static_assert(together * 2 * 127 * ((1 << bits) - 1) <= std::numeric_limits<std::int16_t>::max());
#pragma GCC unroll 2
    for (int first = 0; first < 4; first += together) {
      Shorts pairs = hn::Zero(i16s);
#pragma GCC unroll 4
      for (int i = first; i < first + together; ++i) pairs = pairs + pair_sums(codes[i], word(quads[i]));
      Ints unused = hn::Zero(i32s);
      sum = hn::ReorderWidenMulAccumulate(i32s, pairs, hn::Set(i16s, factor), sum, unused);
    }
    return sum;
  }
}
#else
template <int bits>
HWY_NOINLINE Ints add_run(Ints sum, const RunCodes& codes, const RunQuads& quads) {
  for (int i = 0; i < run_depth; ++i) {
    const Words code = hn::ShiftRightSame(codes[i / 4], i % 4 * 8) & word(0xFF);
    sum = sum + hn::BitCast(i32s, code) * hn::Set(i32s, static_cast<std::int8_t>(quads[i / 4] >> (i % 4 * 8)));
  }
  return sum;
}
#endif

template <int bits, bool with_vnni>
HWY_INLINE Ints run_dot(Ints sum, const RunCodes& codes, const RunQuads& quads) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (with_vnni) {
    // The intrinsic would need Highway's next target: one more copy of every kernel, for fewer processors.
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes[i].raw), "v"(word(quads[i]).raw));
    return sum;
  }
#endif
  return add_run<bits>(sum, codes, quads);
}

// One block of weights in registers, for any number of rows of A.
template <WeightFormat id, bool with_vnni>
class BlockOfWeights {
 public:
  HWY_INLINE BlockOfWeights(const Panel<id>& panel, int block) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) codes_[i / 4][i % 4] = panel.codes(2 * block + i / 4, i % 4);
#pragma GCC unroll 2
    for (int i = 0; i < groups; ++i) scales_[i] = panel.group_value(false, groups * block + i);
    if constexpr (format.has_offsets) offset_ = panel.group_value(true, block);
  }

  [[nodiscard]] HWY_INLINE Floats continue_chain(const QuantisedBlock& a, Floats chain) const {
    const Ints first = dot(a, 0, hn::Set(i32s, a.zero_terms[0]));
    const Ints second = dot(a, 1, groups == 1 ? hn::Zero(i32s) : hn::Set(i32s, a.zero_terms[1]));
    Floats term = flushing_reals.multiply(scales_[0], hn::ConvertTo(f32s, groups == 1 ? first + second : first));
    if constexpr (groups == 2) term = flushing_reals.fma(scales_[1], hn::ConvertTo(f32s, second), term);
    if constexpr (format.has_offsets) term = flushing_reals.fma(offset_, splat(a.code_sum), term);
    return flushing_reals.fma(term, splat(a.step), chain);
  }

 private:
  static constexpr PackedFormat format = packed_format(id);
  static constexpr int groups = block_depth / format.group;
  static_assert(groups == 1 || !format.has_offsets);

  [[nodiscard]] HWY_INLINE Ints dot(const QuantisedBlock& a, int run, Ints from) const {
    return run_dot<format.plane_bits[0] + format.plane_bits[1], with_vnni>(from, codes_[run], a.quads[run]);
  }

  std::array<RunCodes, 2> codes_;
  std::array<Floats, groups> scales_;
  Floats offset_;
};

// Unrolling makes every shift a constant. The slow instruction sets would gain too little for the time to compile.
constexpr int unrolled_blocks = HWY_NATIVE_FMA ? panel_blocks : 1;

// Blocks past the end of K have zeros on both sides. They can only turn a sum of -0 into +0, as the epilogue does.
template <WeightFormat id, bool with_vnni>
HWY_NOINLINE void integer_tile(QuantisedRows a, int rows, const WeightBlock b, Rows sums) {
  std::array<Floats, strip_rows> chains;
  const std::uintptr_t two_blocks = 2 * a.block_pitch * sizeof(QuantisedBlock);
  // One row only waits for memory, which serves several streams faster than one.
  const int streams = rows == 1 ? 4 : 1, distance = rows == 1 ? near_ahead : far_ahead;
  for (int first_col = 0; first_col < b.cols; first_col += streams * panel_rows) {
    const int end_col = std::min(first_col + streams * panel_rows, round_up(b.cols, panel_rows));
    for (int k = 0; k < b.depth; k += panel_depth) {
      for (int col = first_col; col < end_col; col += lanes) {
        const Panel<id> panel = panel_at<id>(b, col, b.k + k);
#pragma GCC unroll unrolled_blocks
        for (int block = 0; block < panel_blocks; ++block) {
          if (col % panel_rows == 0) panel.prefetch_ahead(block, distance);
          const BlockOfWeights<id, with_vnni> weights(panel, block);
          const QuantisedBlock* blocks = a.data + (k / block_depth + block) * a.block_pitch;
#pragma GCC unroll 1
          for (int row = 0; row < rows; ++row) {
            __builtin_prefetch(
                reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(blocks + row) + two_blocks));
            const Floats chain = weights.continue_chain(blocks[row], block == 0 ? hn::Zero(f32s) : chains[row]);
            if (block + 1 < panel_blocks) {
              chains[row] = chain;
            } else {
              hn::Store(flushing_reals.add(hn::Load(f32s, sums.row(row) + col), chain), f32s, sums.row(row) + col);
            }
          }
        }
      }
    }
  }
}

template <bool with_vnni>
void multiply_integers(QuantisedRows a, int rows, const WeightBlock& b, Rows sums) {
  with_format(b.format, [&](auto id) HWY_ATTR { integer_tile<id(), with_vnni>(a, rows, b, sums); });
}
