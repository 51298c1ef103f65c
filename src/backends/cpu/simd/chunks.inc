// A row op takes its row a chunk at a time, through f32 buffers in the first-level cache. So each formula is compiled
// once, whatever the types and strides.

struct Chunk {
  int first, count;

  [[nodiscard]] int index() const { return first / row_chunk; }
};

struct alignas(64) Buffer {
  float values[row_chunk];
};

HWY_INLINE Real at(const float* values, int i) { return hn::LoadU(f32s, values + i); }

// Elements of one tensor, along its last axis.
struct Line {
  const RowView* view;  // Null if the tensor is absent.
  std::int64_t offset, stride;

  [[nodiscard]] Line from(std::int64_t first, std::int64_t step = 1) const {
    return {view, offset + first * stride, stride * step};
  }

  // Whole vectors can be read from the result, which is `buffer` or the tensor itself.
  HWY_NOINLINE const float* read(Chunk chunk, Buffer& buffer, float if_absent = 0) const {
    if (view == nullptr) {
      std::fill_n(buffer.values, round_up(chunk.count, lanes), if_absent);
      return buffer.values;
    }
    return with_dtype(view->dtype, [&, step = stride, chunk](auto dtype) HWY_ATTR -> const float* {
      const auto* first = static_cast<const Element<dtype()>*>(view->data) + (offset + chunk.first * step);
      if constexpr (dtype() == DType::f32) {
        if (step == 1 && chunk.count % lanes == 0) return first;
      }
      for (int i = 0; i < chunk.count; i += lanes) {
        hn::Store(load<dtype()>(first + i * step, step, chunk.count - i), f32s, buffer.values + i);
      }
      return buffer.values;
    });
  }

  HWY_NOINLINE void write(Chunk chunk, const float* values) const {
    with_dtype(view->dtype, [&, step = stride, chunk, values](auto dtype) HWY_ATTR {
      auto* first = static_cast<Element<dtype()>*>(view->data) + (offset + chunk.first * step);
      for (int i = 0; i < chunk.count; i += lanes) {
        store<dtype()>(finished(at(values, i)).values, first + i * step, step, chunk.count - i);
      }
    });
  }
};

// `element(i)` gives the vector from a chunk's element i on.
template <class Formula>
HWY_NOINLINE HWY_FLATTEN const float* fill(Chunk chunk, Buffer& buffer, const Formula element) {
  for (int i = 0; i < chunk.count; i += lanes) hn::Store(element(i).values, f32s, buffer.values + i);
  return buffer.values;
}

template <class Formula>
HWY_INLINE void write(const Line& line, Chunk chunk, const Formula& element) {
  Buffer buffer;
  line.write(chunk, fill(chunk, buffer, element));
}

HWY_INLINE Real neighbours_sums(Real lower, Real upper) {
#if HWY_TARGET == HWY_SCALAR
  return lower + upper;
#else
  return Real(hn::ConcatEven(f32s, upper.values, lower.values)) + hn::ConcatOdd(f32s, upper.values, lower.values);
#endif
}

// The balanced tree over `count` strands, which are zero from there to the end of their vector. It overwrites them.
// Leaving out the strands beyond could only keep a -0, which no result shows.
HWY_NOINLINE float tree_sum(float* strands, int count) {
  for (; count > lanes; count = ceil_div(count, 2)) {
    for (int i = 0; i < count; i += 2 * lanes) {
      const Real upper = i + lanes < count ? at(strands, i + lanes) : Real(0.0F);
      hn::StoreU(neighbours_sums(at(strands, i), upper).values, f32s, strands + i / 2);
    }
  }
  Real sums = at(strands, 0);
  for (; count > 1; count = ceil_div(count, 2)) sums = neighbours_sums(sums, 0.0F);
  return sums.first();
}

// `step(sum, x)` continues a strand with one element.
template <class Step>
HWY_NOINLINE HWY_FLATTEN float chunk_sum(const float* x, int count, const Step step) {
  alignas(64) float strands[chunk_strands];
  const int used = std::min(count, chunk_strands);
  for (int strand = 0; strand < used; strand += lanes) {
    Real sum = 0.0F;
    int i = strand;
    for (; i + lanes <= count; i += chunk_strands) sum = step(sum, at(x, i));
    if (i < count) sum = select(hn::FirstN(i32s, count - i), step(sum, at(x, i)), sum);
    hn::Store(sum.values, f32s, strands + strand);
  }
  return tree_sum(strands, used);
}

// Of the elements that are no NaN.
HWY_NOINLINE float chunk_top(const float* x, int count) {
  const auto number = [&](int i) HWY_ATTR { return select(is_nan(at(x, i)), minus_infinity(), at(x, i)); };
  Floats top = minus_infinity().values;
  int i = 0;
  for (; i + lanes <= count; i += lanes) top = hn::Max(top, number(i).values);
  if (i < count) top = hn::Max(top, select(hn::FirstN(i32s, count - i), number(i), minus_infinity()).values);
  return hn::GetLane(hn::MaxOfLanes(f32s, top));
}

// One row of a call, and the threads that share it.
class Row {
 public:
  Row(const RowCall& call, std::int64_t index, int threads)
      : call(call), index(index), cols(static_cast<int>(call.extents[RowAxis::cols])), threads_(threads) {}

  // Of a tensor [rows, cols] or [rows], at this row or another.
  [[nodiscard]] Line line(RowSlot slot) const { return line(slot, index); }
  [[nodiscard]] Line line(RowSlot slot, std::int64_t row) const {
    return call.has(slot) ? Line{&call[slot], call[slot].offset(row), call[slot].strides[1]} : Line{};
  }
  // Of a tensor that all rows share.
  [[nodiscard]] Line shared(RowSlot slot) const {
    return call.has(slot) ? Line{&call[slot], 0, call[slot].strides[0]} : Line{};
  }
  [[nodiscard]] std::int64_t integer(RowSlot slot, std::int64_t if_absent = 0) const {
    return call.has(slot) ? load_integer(call[slot], call[slot].offset(index)) : if_absent;
  }
  [[nodiscard]] Real real(RowSlot slot, float if_absent = 0, std::int64_t col = 0) const {
    Buffer buffer;
    return *line(slot).from(col, 0).read({0, 1}, buffer, if_absent);
  }
  void write_result(Real value) const {
    Buffer buffer;
    hn::Store(value.values, f32s, buffer.values);
    line(RowSlot::out).write({0, 1}, buffer.values);
  }

  [[nodiscard]] int chunks() const { return ceil_div(cols, row_chunk); }
  [[nodiscard]] Chunk chunk(int number) const {
    return {number * row_chunk, std::min(row_chunk, cols - number * row_chunk)};
  }

  // The chunks of one of the row's strands go to one thread, in ascending order.
  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const int count = chunks();
    const int strands = std::min(count, row_strands);
    const int parts = std::clamp(strands, 1, threads_);
    const auto visit_part = [&](int part) HWY_ATTR {
      for (int round = 0; round < count; round += row_strands) {
        const int end = std::min(count, round + (part + 1) * strands / parts);
        for (int number = round + part * strands / parts; number < end; ++number) visit(chunk(number));
      }
    };
    if (parts == 1) return visit_part(0);
    share_row(parts, unit_flushes, std::cref(visit_part));
  }

  // `values(chunk, buffer)` gives a chunk's elements.
  template <class Values, class Step>
  [[nodiscard]] Real sum(const Values& values, const Step& step) const {
    std::array<float, row_strands> strands{};
    for_each_chunk([&](Chunk part) HWY_ATTR {
      Buffer buffer;
      const float* x = values(part, buffer);
      // Where the tensor is read in place, the strands' order hides its next chunk from the hardware's prefetcher.
      for (int ahead = 0; x != buffer.values && ahead < 4 * part.count; ahead += cache_line) {
        prefetch_to_second_level(reinterpret_cast<std::uintptr_t>(x + part.count) + ahead);
      }
      float& strand = strands[part.index() % row_strands];
      strand = (Real(strand) + chunk_sum(x, part.count, step)).first();
    });
    return tree_sum(strands.data(), std::min(chunks(), row_strands));
  }

  const RowCall& call;
  std::int64_t index;
  int cols;

 private:
  int threads_;
};
