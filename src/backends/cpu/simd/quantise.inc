// Activations as the integer-dot contract quantises them.

HWY_INLINE void quantise_block(const std::array<Floats, block_depth / lanes>& values, const PackedFormat& format,
                               QuantisedBlock& to) {
  Ints top = hn::Zero(i32s);
  for (const Floats& x : values) top = hn::Max(top, magnitude_of(x).values);
  const Real step = activation_step(hn::MaxOfLanes(i32s, top));
  std::array<std::int32_t, block_depth> codes;
  for (int i = 0; i < block_depth / lanes; ++i) {
    hn::StoreU(activation_code(values[i], step).values, i32s, &codes[i * lanes]);
  }
  std::array<std::int32_t, 2> sums{};
  for (int run = 0; run < 2; ++run) {
    const std::int32_t* first = &codes[run * run_depth];
    for (int k = 0; k < run_depth; ++k) sums[run] += first[k];
#pragma GCC unroll 4
    for (int quad = 0; quad < 4; ++quad) {
      std::uint32_t bytes = 0;
      for (int i = 0; i < 4; ++i) bytes |= (first[k_in_run(quad, i)] & 0xFFU) << (8 * i);
      to.quads[run][quad] = bytes;
    }
  }
  const std::int32_t sum = sums[0] + sums[1];
  to.zero_terms = {-format.zero * (format.group == block_depth ? sum : sums[0]), -format.zero * sums[1]};
  to.step = step.first();
  to.code_sum = static_cast<float>(sum);
}

HWY_FLATTEN void quantise(const Block& row, WeightFormat format, QuantisedRows to) {
  for (int k = 0; k < row.cols; k += block_depth, to.data += to.block_pitch) {
    std::array<Floats, block_depth / lanes> values;
    for (int i = 0; i < block_depth / lanes; ++i) values[i] = load_from(row, 0, k + i * lanes);
    quantise_block(values, packed_format(format), *to.data);
  }
  for (int k = row.cols; k % panel_depth != 0; k += block_depth, to.data += to.block_pitch) *to.data = {};
}
