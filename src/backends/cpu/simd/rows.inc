// The row ops but for `sample`. Each reads a chunk of all its inputs before it writes that chunk of any output, so an
// output may be an input.

HWY_INLINE auto values_of(const Line& line) {
  return [line](Chunk chunk, Buffer& buffer) HWY_ATTR { return line.read(chunk, buffer); };
}

Real plain_sum(const Row& row) {
  return row.sum(values_of(row.line(RowSlot::x)), [](Real sum, Real x) HWY_ATTR { return sum + x; });
}

void rms_norm(const Row& row) {
  const DType x_type = row.call[RowSlot::x].dtype;
  const auto summed = [&](Chunk chunk, Buffer& buffer) HWY_ATTR {
    const float* x = row.line(RowSlot::x).read(chunk, buffer);
    if (!row.call.has(RowSlot::residual)) return x;
    Buffer other;
    const float* residual = row.line(RowSlot::residual).read(chunk, other);
    return fill(chunk, buffer, [=](int i) HWY_ATTR { return residual_sum(x_type, at(x, i), at(residual, i)); });
  };
  const Real squares = row.sum(summed, [](Real sum, Real x) HWY_ATTR { return fma(x, x, sum); });
  const Real factor = norm_factor(squares, row.cols, row.call.real(RowSetting::eps));
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer first, second;
    const float* x = summed(chunk, first);
    const float* weight = row.shared(RowSlot::weight).read(chunk, second, 1);
    if (row.call.has(RowSlot::residual_out)) row.line(RowSlot::residual_out).write(chunk, x);
    write(row.line(RowSlot::out), chunk,
          [=](int i) HWY_ATTR { return rms_norm_element(x_type, at(x, i), factor, at(weight, i)); });
  });
}

void layer_norm(const Row& row) {
  const Real mean = mean_of(plain_sum(row), row.cols);
  const Real squares =
      row.sum(values_of(row.line(RowSlot::x)), [=](Real sum, Real x) HWY_ATTR { return fma(x - mean, x - mean, sum); });
  const Real factor = norm_factor(squares, row.cols, row.call.real(RowSetting::eps));
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer first, second, third;
    const float* x = row.line(RowSlot::x).read(chunk, first);
    const float* weight = row.shared(RowSlot::weight).read(chunk, second, 1);
    const float* bias = row.shared(RowSlot::bias).read(chunk, third, 0);
    write(row.line(RowSlot::out), chunk,
          [=](int i) HWY_ATTR { return layer_norm_element(at(x, i), mean, factor, at(weight, i), at(bias, i)); });
  });
}

template <class Formula>
void map_x(const Row& row, const Formula& formula) {
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer buffer;
    const float* x = row.line(RowSlot::x).read(chunk, buffer);
    write(row.line(RowSlot::out), chunk, [=](int i) HWY_ATTR { return formula(at(x, i)); });
  });
}

Real top_of(const Row& row) {
  std::array<float, row_strands> tops;
  tops.fill(minus_infinity().first());
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer buffer;
    float& top = tops[chunk.index() % row_strands];
    top = std::max(top, chunk_top(row.line(RowSlot::x).read(chunk, buffer), chunk.count));
  });
  return chunk_top(tops.data(), row_strands);
}

void softmax(const Row& row) {
  const Real top = top_of(row);
  const Real sum = row.sum(values_of(row.line(RowSlot::x)),
                           [=](Real terms, Real x) HWY_ATTR { return terms + softmax_term(x, top); });
  if (row.call.op == RowOp::softmax) {
    return map_x(row, [top, factor = softmax_factor(sum)](Real x) HWY_ATTR { return softmax_element(x, top, factor); });
  }
  const auto log_of = [top, shift = log_softmax_shift(sum)](Real x)
                          HWY_ATTR { return log_softmax_element(x, top, shift); };
  if (row.call.op == RowOp::log_softmax) return map_x(row, log_of);
  const std::int64_t token = row.integer(RowSlot::tokens);
  row.write_result(token >= 0 && token < row.cols ? log_of(row.real(RowSlot::x, 0, token)) : not_a_number());
}

void silu_mul(const Row& row) {
  const DType x_type = row.call[RowSlot::x].dtype;
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer first, second;
    const float* x = row.line(RowSlot::x).read(chunk, first);
    const float* up = row.line(RowSlot::up).read(chunk, second);
    write(row.line(RowSlot::out), chunk, [=](int i) HWY_ATTR { return silu_mul_element(x_type, at(x, i), at(up, i)); });
  });
}

void gelu(const Row& row) {
  if (row.call.settings[RowSetting::tanh] != 0) return map_x(row, [](Real x) HWY_ATTR { return gelu_tanh_element(x); });
  map_x(row, [](Real x) HWY_ATTR { return gelu_erf_element(x); });
}

template <std::size_t Index>
const float* fill_with_function(Chunk chunk, const float* x, Buffer& buffer) {
  return fill(chunk, buffer, [=](int i) HWY_ATTR {
    constexpr auto formula = pointwise_formulas[Index];
    return formula(at(x, i));
  });
}

template <std::size_t... Index>
constexpr auto function_fillers(std::index_sequence<Index...> /*indices*/) {
  return std::array{&fill_with_function<Index>...};
}

// The product is a pass of its own, so that each function is compiled once.
void pointwise(const Row& row) {
  static constexpr auto fillers = function_fillers(std::make_index_sequence<function_count>());
  const auto filler = fillers.at(static_cast<std::size_t>(row.call.function()));
  row.for_each_chunk([&](Chunk chunk) HWY_ATTR {
    Buffer first, second;
    const float* values = filler(chunk, row.line(RowSlot::x).read(chunk, first), second);
    if (!row.call.has(RowSlot::factor)) return row.line(RowSlot::out).write(chunk, values);
    const float* factor = row.line(RowSlot::factor).read(chunk, first);
    write(row.line(RowSlot::out), chunk, [=](int i) HWY_ATTR { return at(values, i) * at(factor, i); });
  });
}

// Neighbours go to the two buffers, and back. Reading them with a stride of two would take one at a time.
HWY_INLINE void unzip(const float* x, int pairs, Buffer& firsts, Buffer& seconds) {
  for (int i = 0; i < pairs; i += lanes) {
    Floats first, second;
    hn::LoadInterleaved2(f32s, x + 2 * i, first, second);
    hn::Store(first, f32s, firsts.values + i);
    hn::Store(second, f32s, seconds.values + i);
  }
}

HWY_INLINE const float* zip(const float* firsts, const float* seconds, int pairs, Buffer& to) {
  for (int i = 0; i < pairs; i += lanes) {
    hn::StoreInterleaved2(at(firsts, i).values, at(seconds, i).values, f32s, to.values + 2 * i);
  }
  return to.values;
}

void turn_pairs(const Line& x, const Line& out, Chunk chunk, int pairs, bool interleaved, const float* cosines,
                const float* sines) {
  Buffer joined, firsts, seconds, new_firsts, new_seconds;
  const Chunk both{2 * chunk.first, 2 * chunk.count};
  const float* first = firsts.values;
  const float* second = seconds.values;
  if (interleaved) {
    // `unzip` reads vectors two at a time, which only the buffer is sure to hold.
    const float* values = x.read(both, joined);
    if (values != joined.values && chunk.count % lanes != 0)
      values = std::copy_n(values, both.count, joined.values) - both.count;
    unzip(values, chunk.count, firsts, seconds);
  } else {
    first = x.read(chunk, firsts);
    second = x.from(pairs).read(chunk, seconds);
  }
  fill(chunk, new_firsts,
       [=](int i) HWY_ATTR { return rope_first(at(first, i), at(second, i), at(cosines, i), at(sines, i)); });
  fill(chunk, new_seconds,
       [=](int i) HWY_ATTR { return rope_second(at(first, i), at(second, i), at(cosines, i), at(sines, i)); });
  if (interleaved) return out.write(both, zip(new_firsts.values, new_seconds.values, chunk.count, joined));
  out.write(chunk, new_firsts.values);
  out.from(pairs).write(chunk, new_seconds.values);
}

void rope(const Row& row) {
  const RowCall& call = row.call;
  const auto pairs = static_cast<int>(call.extents[RowAxis::pairs]);
  const std::int64_t heads = call.extents[RowAxis::heads];
  const std::int64_t position =
      std::clamp<std::int64_t>(row.integer(RowSlot::positions, row.index), 0, call.extents[RowAxis::table_rows] - 1);
  const auto line = [&](RowSlot slot, std::int64_t head) HWY_ATTR {
    return Line{&call[slot], call[slot].offset(row.index, head), call[slot].strides[2]};
  };
  Buffer first, second;
  for (int pair = 0; pair < pairs; pair += row_chunk / 2) {
    const Chunk chunk{pair, std::min(row_chunk / 2, pairs - pair)};
    const float* cosines = row.line(RowSlot::cos, position).read(chunk, first);
    const float* sines = row.line(RowSlot::sin, position).read(chunk, second);
    for (std::int64_t head = 0; head < heads; ++head) {
      turn_pairs(line(RowSlot::x, head), line(RowSlot::out, head), chunk, pairs,
                 call.settings[RowSetting::interleaved] != 0, cosines, sines);
    }
  }
  for (int col = 2 * pairs; col < row.cols; col += row_chunk) {
    const Chunk rest{col, std::min(row_chunk, row.cols - col)};
    for (std::int64_t head = 0; head < heads; ++head) {
      line(RowSlot::out, head).write(rest, line(RowSlot::x, head).read(rest, first));
    }
  }
}

void rope_tables(const Row& row) {
  const auto pairs = static_cast<int>(row.call.extents[RowAxis::pairs]);
  const auto position = static_cast<int>(row.index);
  const float base = row.call.real(RowSetting::base);
  for (int pair = 0; pair < pairs; pair += row_chunk) {
    const Chunk chunk{pair, std::min(row_chunk, pairs - pair)};
    Buffer buffer;
    const auto usual = [=](int i) HWY_ATTR { return rope_frequency(base, hn::Iota(i32s, pair + i), pairs); };
    const float* frequencies = row.call.has(RowSlot::frequencies) ? row.shared(RowSlot::frequencies).read(chunk, buffer)
                                                                  : fill(chunk, buffer, usual);
    const float* angles = fill(chunk, buffer, [=](int i) HWY_ATTR { return rope_angle(position, at(frequencies, i)); });
    write(row.line(RowSlot::cos), chunk, [=](int i) HWY_ATTR { return cos(at(angles, i)); });
    write(row.line(RowSlot::sin), chunk, [=](int i) HWY_ATTR { return sin(at(angles, i)); });
  }
}
