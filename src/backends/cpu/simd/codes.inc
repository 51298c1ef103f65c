// Reads a panel of packed weights as contract/packed.hpp describes it. A lane is one row of weights, so one output.

constexpr int run_depth = 16;
constexpr int panel_runs = panel_depth / run_depth;
static_assert(panel_rows % lanes == 0);

// In bytes. Measured: a kernel that only waits for memory loses a fifth at the longer distance, and others gain as
// much.
constexpr int near_ahead = 2048, far_ahead = 6144;

// Calls `body` with the format as a compile-time constant.
template <std::size_t index = 0, class Body>
HWY_INLINE void with_format(WeightFormat format, const Body& body) {
  if constexpr (index < packed_formats.size()) {
    if (format != static_cast<WeightFormat>(index)) return with_format<index + 1>(format, body);
    body(std::integral_constant<WeightFormat, static_cast<WeightFormat>(index)>());
  }
}

template <WeightFormat id>
struct Panel {
  static constexpr PackedFormat format = packed_format(id);

  const std::uint32_t* words;  // The first lane's, in the first slot.

  // A quad's four codes, one in each byte.
  [[nodiscard]] HWY_INLINE Words codes(int run, int quad) const {
    const Words low = plane(format.code_field(0, run, quad), 0);
    if constexpr (format.planes() == 1) return low;
    return low | plane(format.code_field(1, run, quad), format.plane_bits[0]);
  }

  // A group's scale or offset. No product here is subnormal, so flushing does not matter.
  [[nodiscard]] HWY_INLINE Floats group_value(bool of_offsets, int group) const {
    const PackedField field = format.group_field(of_offsets, group);
    if constexpr (format.scales == PackedFormat::Scales::f32) return floats_of(slot(field));
    if constexpr (format.scales == PackedFormat::Scales::f16) return half(field);
    const Words integer = bits(field) - word(PackedFormat::integer_bias);
    return half(format.factor_field(of_offsets)) * hn::ConvertTo(f32s, hn::BitCast(i32s, integer));
  }

  // Fetches one block's share of what lies `distance` bytes on. The hardware's prefetcher falls behind a kernel that
  // computes much between its loads.
  HWY_INLINE void prefetch_ahead(int block, int distance = far_ahead) const {
    constexpr int lines = ceil_div(format.slots(), panel_blocks);
    const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(words + block * lines * panel_rows) + distance;
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) prefetch_to_second_level(first + line * cache_line);
  }

 private:
  [[nodiscard]] HWY_INLINE Words slot(PackedField field) const {
    return hn::LoadU(u32s, words + field.slot * panel_rows);
  }
  [[nodiscard]] HWY_INLINE Words bits(PackedField field) const {
    return hn::ShiftRightSame(slot(field), field.shift) & word(field.mask());
  }
  [[nodiscard]] HWY_INLINE Floats half(PackedField field) const {
    return widen_f16(narrowed(hn::ShiftRightSame(slot(field), field.shift)));
  }

  // Each byte's field, moved to bit `place` of that byte.
  [[nodiscard]] HWY_INLINE Words plane(PackedField field, int place) const {
    const Words moved = field.shift >= place ? hn::ShiftRightSame(slot(field), field.shift - place)
                                             : hn::ShiftLeftSame(slot(field), place - field.shift);
    return field.bits == 8 ? moved : moved & word(field.mask() * 0x01010101U << place);
  }
};

template <WeightFormat id>
HWY_INLINE Panel<id> panel_at(const WeightBlock& b, int col, int k) {
  return {b.words + col / panel_rows * b.strip_words + std::int64_t{k / panel_depth} * Panel<id>::format.panel_words() +
          col % panel_rows};
}
