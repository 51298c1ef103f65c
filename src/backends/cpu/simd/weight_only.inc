// The weight-only contract: packed weights become vectors of f32, which the dense kernels then take.

// A vector's part of a panel in one form for all formats. Going through it costs a store for every four vectors of
// weights, and saves compiling each kernel below for each format.
struct Unpacked {
  std::array<std::array<Words, 4>, panel_runs> quads;
  std::array<Floats, panel_runs> scales, offsets;  // By group.
};

// `rounded` would carry other NaNs into the sign.
HWY_INLINE Floats with_plain_nan(Floats values) {
  return hn::IfThenElse(hn::IsNaN(values), splat(std::numeric_limits<float>::quiet_NaN()), values);
}

template <WeightFormat id>
void unpack(const WeightBlock& b, int col, int k, Unpacked& to) {
  constexpr PackedFormat format = packed_format(id);
  const Panel<id> panel = panel_at<id>(b, col, k);
  for (int block = 0; block < panel_blocks; ++block) panel.prefetch_ahead(block);
#pragma GCC unroll 8
  for (int run = 0; run < panel_runs; ++run) {
#pragma GCC unroll 4
    for (int quad = 0; quad < 4; ++quad) to.quads[run][quad] = panel.codes(run, quad);
  }
  for (int group = 0; group < format.groups(); ++group) {
    to.scales[group] = with_plain_nan(panel.group_value(false, group));
    // Adding -0 changes no product.
    to.offsets[group] = format.has_offsets ? with_plain_nan(panel.group_value(true, group)) : splat(-0.0F);
  }
}

template <DType dtype>
HWY_INLINE Floats rounded(Floats values) {
  if constexpr (dtype == DType::f32) return values;
  if constexpr (dtype == DType::bf16) return floats_of(hn::ShiftLeft<16>(shift_to_nearest_even<16>(words_of(values))));
  return round_to_f16(values);
}

using Run = std::array<Floats, run_depth>;

// A code in the last places of this number is a float without a conversion.
constexpr float code_anchor = 0x1p23F;

template <DType dtype>
HWY_INLINE void decode_run(const Unpacked& from, int run, int group, Floats anchored_zero, Run& weights) {
#pragma GCC unroll 16
  for (int i = 0; i < run_depth; ++i) {
    const Words code = hn::ShiftRightSame(from.quads[run][i / 4], i % 4 * 8) & word(0xFF);
    const Floats centred = hn::Or(floats_of(code), splat(code_anchor)) - anchored_zero;
    weights[k_in_run(i / 4, i % 4)] = rounded<dtype>(fused(from.scales[group], centred, from.offsets[group]));
  }
}

// Calls `visit(k, col, weights)` for each run of `b`, with k counted from `b.k` and ascending for any one column. Two
// vectors of columns take turns, so that their chains can overlap.
template <DType dtype, class Visit>
HWY_NOINLINE void walk_runs(const WeightBlock b, const Visit visit) {
  void (*unpack_panel)(const WeightBlock&, int, int, Unpacked&) = nullptr;
  with_format(b.format, [&](auto id) HWY_ATTR { unpack_panel = unpack<id()>; });
  const PackedFormat& format = packed_format(b.format);
  const Floats anchored_zero = splat(code_anchor + static_cast<float>(format.zero));
  const int group_shift = format.group == run_depth ? 0 : 1;
  std::array<Unpacked, 2> unpacked;
  for (int col = 0; col < b.cols; col += 2 * lanes) {
    const int vectors = col + lanes < b.cols ? 2 : 1;
    for (int k = b.k; k < b.k + b.depth; k += run_depth) {
      const int run = k % panel_depth / run_depth;
      for (int i = 0; i < vectors; ++i) {
        if (run == 0 || k == b.k) unpack_panel(b, col + i * lanes, k, unpacked[i]);
        Run weights;
        decode_run<dtype>(unpacked[i], run, run >> group_shift, anchored_zero, weights);
        visit(k - b.k, col + i * lanes, weights);
      }
    }
  }
}

std::int64_t decode_panels(const WeightBlock& b, DType dtype, float* to) {
  const int depth = b.depth;
  const int width = round_up(b.cols, panel_width);
  // There may be no weights at all behind the last panel's last vectors.
  if (width != b.cols) std::fill_n(to + panel_offset(depth, width - panel_width), depth * panel_width, 0.0F);
  const auto store_run = [=](int k, int col, const Run& weights) HWY_ATTR {
    float* first = to + panel_offset(depth, col) + k * panel_width;
#pragma GCC unroll 16
    for (int i = 0; i < run_depth; ++i) hn::Store(weights[i], f32s, first + i * panel_width);
  };
  with_dtype(dtype, [&](auto type) HWY_ATTR { walk_runs<type()>(b, store_run); });
  return std::int64_t{depth} * width;
}

void multiply_decoded(Rows a, int rows, const WeightBlock& b, DType dtype, Rows sums) {
  const auto multiply_run = [=](int k, int col, const Run& weights) HWY_ATTR {
    continue_chains<4>({a.data + k, a.pitch}, weights, {sums.data + col, sums.pitch}, rows);
  };
  with_dtype(dtype, [&](auto type) HWY_ATTR { walk_runs<type()>(b, multiply_run); });
}
