#include <array>

#include "schedules/row_interface.hpp"

namespace samebit::symbolic {
#include "contract/pointwise_formulas.inc"
}  // namespace samebit::symbolic

namespace samebit {
namespace {

using ir::Expr;
using symbolic::Real;
using symbolic::Word;
using enum RowSlot;

/// A thread's groups of one row.
struct Share {
  const RowKernel& kernel;
  const RowConfig& config;
  Expr row, first;

  void for_each_group(const std::function<void(const Expr& group, const Expr& col)>& body) const {
    kernel.code.repeat("group", config.groups,
                       [&](const Expr& group) { body(group, first + group * (config.threads * group_size)); });
  }

  [[nodiscard]] Groups load(RowSlot slot, const std::vector<Expr>& leading) const {
    const Groups groups = kernel.groups_in(slot, config.groups);
    for_each_group([&](const Expr& group, const Expr& col) { groups.load(group, kernel.row_of(slot, leading), col); });
    return groups;
  }

  void store(RowSlot slot,
             const std::function<Real(const Expr& group, const Expr& index, const Expr& col)>& value) const {
    for_each_group([&](const Expr& group, const Expr& col) {
      kernel.store(slot, row, col,
                   [&](const Expr& index) { return value(group, index, col + kernel.spread.offset_of(index)); });
    });
  }
};

void write_activation(const Share& share) {
  const RowProblem& problem = share.kernel.problem;
  const Groups values = share.load(x, {share.row});
  const std::optional<Groups> ups = problem.has(up) ? std::optional(share.load(up, {share.row})) : std::nullopt;
  share.store(out, [&](const Expr& group, const Expr& index, const Expr& /*col*/) {
    const Real value = values.at(group, index);
    if (ups) return silu_mul_element(problem[x].dtype, value, ups->at(group, index));
    return problem.variant.tanh ? gelu_tanh_element(value) : gelu_erf_element(value);
  });
}

void write_pointwise(const Share& share) {
  const RowProblem& problem = share.kernel.problem;
  const auto formula = symbolic::pointwise_formulas.at(static_cast<std::size_t>(problem.variant.function));
  const Groups values = share.load(x, {share.row});
  const std::optional<Groups> factors =
      problem.has(factor) ? std::optional(share.load(factor, {share.row})) : std::nullopt;
  share.store(out, [&](const Expr& group, const Expr& index, const Expr& /*col*/) {
    const Real value = formula(values.at(group, index));
    return factors ? value * factors->at(group, index) : value;
  });
}

void write_rope_tables(const Share& share) {
  const RowKernel& kernel = share.kernel;
  const std::optional<Groups> given =
      kernel.problem.has(frequencies) ? std::optional(share.load(frequencies, {})) : std::nullopt;
  const Real base(kernel.interface.settings[RowSetting::base]);
  const Word pairs(kernel.interface.extents[RowAxis::pairs]);
  for (const RowSlot table : {cos, sin}) {
    share.store(table, [&](const Expr& group, const Expr& index, const Expr& pair) {
      const Real angle =
          rope_angle(Word(share.row), given ? given->at(group, index) : rope_frequency(base, Word(pair), pairs));
      return table == cos ? symbolic::cos(angle) : symbolic::sin(angle);
    });
  }
}

/// A thread turns the group of pairs from `pair` on, and copies as many of the columns that are not turned.
void write_rope(const RowKernel& kernel, const Expr& row, const Expr& head, const Expr& pair) {
  ir::ThreadCode& code = kernel.code;
  const RowInterface& interface = kernel.interface;
  const Expr pairs = interface.extents[RowAxis::pairs];
  const bool interleaved = kernel.problem.variant.interleaved;
  const auto part_of = [&](RowSlot slot, const Expr& end) {
    TensorRow part = kernel.row_of(slot, {row, head});
    part.end = end;
    return part;
  };
  const auto col_of = [&](const Expr& half) {
    return interleaved ? pair * 2 + half * group_size : pair + half * pairs;
  };
  const auto end_of = [&](const Expr& half) { return interleaved ? pairs * 2 : pairs * (half + 1); };

  const Groups values(code, interface.tensors[x], 2);
  for (const int half : {0, 1}) values.load(half, part_of(x, end_of(half)), col_of(half));
  const Expr wanted = kernel.problem.has(positions) ? kernel.index_at(positions, row) : row;
  const Expr position = code.let("position", max(min(wanted, interface.extents[RowAxis::table_rows] - 1), 0));
  const Groups cosines(code, interface.tensors[cos], 1), sines(code, interface.tensors[sin], 1);
  cosines.load(0, kernel.row_of(cos, {position}), pair);
  sines.load(0, kernel.row_of(sin, {position}), pair);
  for (const int half : {0, 1}) {
    store_group(code, part_of(out, end_of(half)), col_of(half), [&](const Expr& index) {
      const Expr own_pair = interleaved ? index / 2 + half * group_size / 2 : index;
      const Real first = interleaved ? values.at(half, index & -2) : values.at(0, index);
      const Real second = interleaved ? values.at(half, index | 1) : values.at(1, index);
      const Real cosine = cosines.at(0, own_pair), sine = sines.at(0, own_pair);
      const Real turned_first = rope_first(first, second, cosine, sine);
      const Real turned_second = rope_second(first, second, cosine, sine);
      if (interleaved) return select({index & 1}, turned_second, turned_first);
      return half == 0 ? turned_first : turned_second;
    });
  }
  code.repeat("half", 2, [&](const Expr& half) {
    // The clamp binds only beyond any head, and keeps the sum within 32 bits.
    const Expr col = code.let("col", min(pairs + pair, int{max_extent / 2}) * 2 + half * group_size);
    code.when(less(col, kernel.cols()), [&] {
      values.load(0, kernel.row_of(x, {row, head}), col);
      store_group(code, kernel.row_of(out, {row, head}), col, [&](const Expr& index) { return values.at(0, index); });
    });
  });
}

}  // namespace

ir::Schedule build_row_map(const RowProblem& problem, const RowConfig& config, const Target& target) {
  const RowInterface interface(problem, config);
  const bool is_rope = problem.op == RowOp::rope;
  const std::span<const RowAxis> axes = info_of(problem.op).tensors.back().axes;
  ir::KernelBuilder builder(std::string(info_of(problem.op).name));
  const Expr first_line = builder.tile_axis("first_line", interface.extents[axes[axes.size() - 2]], config.rows);
  const Expr first_col =
      builder.tile_axis("first_col", interface.extents[axes.back()], config.cols() * (is_rope ? 2 : 1));
  const Expr token = is_rope ? builder.tile_axis("token", interface.extents[RowAxis::rows], 1) : 0;
  const auto body = [&](const RowKernel& kernel) {
    const Expr line = kernel.code.let("line", first_line + ir::ThreadCode::thread() / config.threads);
    const Expr first = kernel.code.let(
        "first", first_col / (is_rope ? 2 : 1) + ir::ThreadCode::thread() % config.threads * kernel.spread.run);
    if (is_rope) return write_rope(kernel, token, line, first);
    const Share share{kernel, config, line, first};
    if (problem.op == RowOp::pointwise) return write_pointwise(share);
    problem.op == RowOp::rope_tables ? write_rope_tables(share) : write_activation(share);
  };
  return {interface.declared, {finish_row_kernel(builder, problem, interface, config, target, body)}};
}

}  // namespace samebit
