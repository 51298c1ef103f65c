// What attention does between and after its products. Scores come with a key in each lane. They are transposed for
// whatever runs along a row, so that no lanes are ever added to one another.

HWY_INLINE Real at(const float* values) { return hn::Load(f32s, values); }
HWY_INLINE void put(Real x, float* to) { hn::Store(x.values, f32s, to); }

// Of up to `lanes` rows, one in each lane.
HWY_INLINE Real block_peaks(Rows scores, int rows) {
  Square tops;
#pragma GCC unroll 16
  for (int row = 0; row < lanes; ++row) {
    Real top = no_peak;
    for (int key = 0; row < rows && key < attention_block; key += lanes) top = larger(top, at(scores.row(row) + key));
    tops[row] = top.values;
  }
  transpose(tops);
  Real peaks = no_peak;
#pragma GCC unroll 16
  for (const Floats& top : tops) peaks = larger(peaks, top);
  return peaks;
}

using Strands = std::array<Floats, attention_strands>;

// `weights` has `lanes` rows of one block.
HWY_INLINE void add_to_strands(const float* weights, Strands& strands) {
  constexpr int period = 2 * attention_strands;
  for (int key = 0; key < attention_block; key += lanes) {
    Square square;
#pragma GCC unroll 16
    for (int row = 0; row < lanes; ++row) square[row] = at(weights + row * attention_block + key).values;
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      Floats& strand = strands[((lanes % period == 0 ? 0 : key) + i) % period / 2];
      strand = (Real(strand) + square[i]).values;
    }
  }
}

HWY_FLATTEN void weigh(Rows scores, int rows, float scale, Format format, OpenSegment& open, Partials segment) {
  const Sharpness sharpness = sharpness_of(scale);
  for (int first = 0; first < rows; first += lanes) {
    const int count = std::min(lanes, rows - first);
    const Real last_peaks = at(&open.peaks[first]);
    const Real peaks = larger(last_peaks, block_peaks({scores.row(first), scores.pitch}, count));
    put(peaks, &open.peaks[first]);
    alignas(64) float decays[lanes];
    put(weight_of(last_peaks, peaks, sharpness), decays);

    alignas(64) float unrounded[lanes * attention_block];
    std::fill(unrounded + count * attention_block, std::end(unrounded), 0.0F);
    for (int i = 0; i < count; ++i) {
      const Real peak = open.peaks[first + i], decay = decays[i];
      float* row = scores.row(first + i);
#pragma GCC unroll 4
      for (int key = 0; key < attention_block; key += lanes) {
        const Real weight = weight_of(at(row + key), peak, sharpness);
        put(weight, unrounded + i * attention_block + key);
        put(round_to(format, weight.values), row + key);
      }
      float* sums = segment.channels(first + i);
      for (const float* end = sums + segment.head_size; sums != end; sums += lanes) put(at(sums) * decay, sums);
    }

    Strands strands;
    for (int i = 0; i < attention_strands; ++i) strands[i] = (at(&open.strands[i][first]) * at(decays)).values;
    add_to_strands(unrounded, strands);
    for (int i = 0; i < attention_strands; ++i) put(strands[i], &open.strands[i][first]);
  }
}

void close_segment(const OpenSegment& open, int rows, Partials segment) {
  const auto& strands = open.strands;
  for (int row = 0; row < rows; ++row) {
    segment.peak(row) = open.peaks[row];
    segment.sum(row) = sum_of_strands(strands[0][row], strands[1][row], strands[2][row], strands[3][row]).first();
  }
}

HWY_FLATTEN void join_segment(Partials segment, int rows, float scale, Partials total) {
  const Sharpness sharpness = sharpness_of(scale);
  for (int row = 0; row < rows; ++row) {
    const Joint joint = joint_of(total.peak(row), segment.peak(row), sharpness);
    total.peak(row) = joint.peak.first();
    total.sum(row) = joined(total.sum(row), segment.sum(row), joint).first();
    const float* from = segment.channels(row);
    float* to = total.channels(row);
    for (int i = 0; i < total.head_size; i += lanes) put(joined(at(to + i), at(from + i), joint), to + i);
  }
}

void write_total(Partials total, float scale, const Block& out, float* lse) {
  const Real factor = attention_factor(total.sum(0));
  with_dtype(out.dtype, [&](auto dtype) HWY_ATTR {
    for (int i = 0; i < out.cols; i += lanes) {
      store<dtype()>(finished(at(total.data + i) * factor).values, element_at<dtype()>(out, 0, i), out.col_stride,
                     lanes);
    }
  });
  if (lse != nullptr) store<DType::f32>(finished(log_sum_exp(total.peak(0), total.sum(0), scale)).values, lse, 0, 1);
}
