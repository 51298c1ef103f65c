#include "contract/row_ops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.hpp"

namespace samebit {
namespace {

using enum RowSlot;
using enum RowTypes;
using Kind = RowSettingInfo::Kind;

constexpr std::array matrix{RowAxis::rows, RowAxis::cols};
constexpr std::array per_row{RowAxis::rows};
constexpr std::array per_col{RowAxis::cols};
constexpr std::array per_pair{RowAxis::pairs};
constexpr std::array with_heads{RowAxis::rows, RowAxis::heads, RowAxis::cols};
constexpr std::array table{RowAxis::table_rows, RowAxis::pairs};

constexpr RowTensorInfo input(RowSlot slot, std::span<const RowAxis> axes, RowTypes types = real) {
  constexpr std::array<std::string_view, row_slot_count> names{
      "x",     "up",        "weight",       "bias",   "residual", "tokens", "cos",          "sin",   "frequencies",
      "seeds", "positions", "temperatures", "top_ks", "top_ps",   "out",    "residual_out", "factor"};
  return {slot, names.at(static_cast<std::size_t>(slot)), axes, types};
}

constexpr RowTensorInfo output(RowSlot slot, std::span<const RowAxis> axes, RowTypes types = real) {
  RowTensorInfo info = input(slot, axes, types);
  info.is_output = true;
  return info;
}

constexpr RowTensorInfo maybe(RowTensorInfo info) {
  info.is_optional = true;
  return info;
}

constexpr std::array rms_norm_tensors{input(x, matrix), maybe(input(weight, per_col)),
                                      maybe(input(residual, matrix, like_x)), output(out, matrix),
                                      maybe(output(residual_out, matrix, like_x))};
constexpr std::array layer_norm_tensors{input(x, matrix), maybe(input(weight, per_col)), maybe(input(bias, per_col)),
                                        output(out, matrix)};
constexpr std::array unary_tensors{input(x, matrix), output(out, matrix)};
constexpr std::array log_prob_tensors{input(x, matrix), input(tokens, per_row, integer),
                                      output(out, per_row, wide_real)};
constexpr std::array total_tensors{input(x, matrix), output(out, per_row)};
constexpr std::array silu_mul_tensors{input(x, matrix), input(up, matrix), output(out, matrix)};
constexpr std::array pointwise_tensors{input(x, matrix), maybe(input(factor, matrix)), output(out, matrix)};
constexpr std::array rope_tensors{input(x, with_heads), input(cos, table), input(sin, table),
                                  maybe(input(positions, per_row, integer)), output(out, with_heads)};
constexpr std::array rope_tables_tensors{maybe(input(frequencies, per_pair)), output(cos, table, wide_real),
                                         output(sin, table, wide_real)};
constexpr std::array sample_tensors{input(x, matrix),
                                    maybe(input(seeds, per_row, integer)),
                                    maybe(input(positions, per_row, integer)),
                                    maybe(input(temperatures, per_row)),
                                    maybe(input(top_ks, per_row, integer)),
                                    maybe(input(top_ps, per_row)),
                                    output(out, per_row, integer)};

constexpr std::array norm_settings{RowSettingInfo{RowSetting::eps, "eps", Kind::real, 1e-5, 0, 1e30}};
constexpr std::array gelu_settings{RowSettingInfo{RowSetting::tanh, "tanh", Kind::flag, 0, 0, 1}};
constexpr std::array rope_settings{RowSettingInfo{RowSetting::interleaved, "interleaved", Kind::flag, 0, 0, 1}};
constexpr std::array rope_tables_settings{RowSettingInfo{RowSetting::base, "base", Kind::real, 10000, 1, 1e30}};
constexpr std::array sample_settings{RowSettingInfo{RowSetting::temperature, "temperature", Kind::real, 1, 0, 1e30},
                                     RowSettingInfo{RowSetting::top_k, "top_k", Kind::integer, 0, 0, max_extent},
                                     RowSettingInfo{RowSetting::top_p, "top_p", Kind::real, 1, 0, 1}};
constexpr std::array<std::string_view, function_count> function_names{
    "exp",   "expm1", "log", "log1p", "sigmoid",    "tanh",       "erf",
    "rsqrt", "sin",   "cos", "silu",  "silu_slope", "gelu_slope", "gelu_tanh_slope"};
constexpr std::array pointwise_settings{
    RowSettingInfo{RowSetting::function, "function", Kind::choice, 0, 0, function_count - 1, function_names}};

constexpr std::array<RowOpInfo, row_op_count> ops{{
    {RowOp::rms_norm, "rms_norm", rms_norm_tensors, norm_settings, true},
    {RowOp::layer_norm, "layer_norm", layer_norm_tensors, norm_settings, true},
    {RowOp::softmax, "softmax", unary_tensors, {}, true},
    {RowOp::log_softmax, "log_softmax", unary_tensors, {}, true},
    {RowOp::log_prob, "log_prob", log_prob_tensors, {}, true},
    {RowOp::sum, "sum", total_tensors, {}, true},
    {RowOp::mean, "mean", total_tensors, {}, true},
    {RowOp::silu_mul, "silu_mul", silu_mul_tensors, {}, false},
    {RowOp::gelu, "gelu", unary_tensors, gelu_settings, false},
    {RowOp::rope, "rope", rope_tensors, rope_settings, false},
    {RowOp::rope_tables, "rope_tables", rope_tables_tensors, rope_tables_settings, false},
    {RowOp::sample, "sample", sample_tensors, sample_settings, true},
    {RowOp::pointwise, "pointwise", pointwise_tensors, pointwise_settings, false},
}};

template <class... Args>
void require(bool holds, const RowCall& call, fmt::format_string<Args...> format, Args&&... args) {
  if (holds) return;
  fail(ErrorKind::bad_input, "{}: {}", info_of(call.op).name, fmt::format(format, std::forward<Args>(args)...));
}

void check_tensor(const RowCall& call, const RowTensorInfo& tensor) {
  if (!call.has(tensor.slot)) return require(tensor.is_optional, call, "{} is missing", tensor.name);
  const DType dtype = call[tensor.slot].dtype;
  const auto expect = [&](bool holds, std::string_view wanted) {
    require(holds, call, "{} is {}, and must be {}", tensor.name, name_of(dtype), wanted);
  };
  if (tensor.types == integer) return expect(dtype == DType::i32 || dtype == DType::i64, "i32 or i64");
  expect(is_real(dtype), "f32, f16 or bf16");
  if (tensor.types == like_x) expect(dtype == call[x].dtype, "of the type of x");
}

RowVariant variant_of(const RowCall& call) {
  const bool draws = call.op == RowOp::sample && (call.has(temperatures) || call.real(RowSetting::temperature) > 0);
  return {.tanh = call.op == RowOp::gelu && call.settings[RowSetting::tanh] != 0,
          .interleaved = call.op == RowOp::rope && call.settings[RowSetting::interleaved] != 0,
          .draws = draws,
          .top_k = draws && (call.has(top_ks) || call.settings[RowSetting::top_k] > 0),
          .top_p = draws && (call.has(top_ps) || call.real(RowSetting::top_p) < 1),
          .function = call.op == RowOp::pointwise ? call.function() : Function::exp};
}

OperandLayout layout_of(const RowCall& call, const RowTensorInfo& tensor) {
  const RowView& view = call[tensor.slot];
  const int size = size_of(view.dtype);
  const std::size_t last = tensor.axes.size() - 1;
  const std::int64_t run = call.extents[tensor.axes[last]];
  if (tensor.axes[last] == RowAxis::rows || (view.strides[last] != 1 && run > 1)) {
    return {view.dtype, Contiguous::neither, size};
  }
  // The two halves of what rope turns start a whole number of vectors apart too.
  std::int64_t multiples = run | (call.op == RowOp::rope ? call.extents[RowAxis::pairs] : 0);
  for (std::size_t axis = 0; axis < last; ++axis) {
    if (call.extents[tensor.axes[axis]] > 1) multiples |= view.strides[axis];
  }
  const std::uint64_t bytes =
      reinterpret_cast<std::uintptr_t>(view.data) | static_cast<std::uint64_t>(multiples) * size;
  return {view.dtype, Contiguous::along_row, 1 << std::countr_zero(bytes | 16U)};
}

}  // namespace

std::span<const RowOpInfo> all_row_ops() { return ops; }

const RowOpInfo& info_of(RowOp op) { return ops.at(static_cast<std::size_t>(op)); }

const RowOpInfo* find_row_op(std::string_view name) {
  const auto* found = std::ranges::find(ops, name, &RowOpInfo::name);
  return found == ops.end() ? nullptr : found;
}

std::string_view name_of(RowAxis axis) {
  static constexpr std::array<std::string_view, row_axis_count> names{"rows", "heads", "cols", "table_rows", "pairs"};
  return names.at(static_cast<std::size_t>(axis));
}

std::string_view name_of(Function function) { return function_names.at(static_cast<std::size_t>(function)); }

RowCall::RowCall(RowOp kind) : op(kind) {
  extents.values.fill(1);
  for (const RowSettingInfo& setting : info_of(kind).settings) settings[setting.setting] = setting.preset;
}

void check_row_call(const RowCall& call) {
  const RowOpInfo& info = info_of(call.op);
  for (const RowTensorInfo& tensor : info.tensors) check_tensor(call, tensor);
  for (const RowSettingInfo& setting : info.settings) {
    const double value = call.settings[setting.setting];
    const bool is_real = setting.kind == Kind::real;
    require(value >= setting.minimum && value <= setting.maximum && (is_real || value == std::floor(value)), call,
            "{} is {}, and must be {}from {} to {}", setting.name, value, is_real ? "" : "a whole number ",
            setting.minimum, setting.maximum);
  }
  for (int axis = 0; axis < row_axis_count; ++axis) {
    const std::int64_t extent = call.extents.values[axis];
    require(extent >= 0 && extent <= max_extent, call, "{} is {}, and must be from 0 to {}",
            name_of(static_cast<RowAxis>(axis)), extent, max_extent);
  }
  require(call.has(residual) || !call.has(residual_out), call, "residual_out needs a residual to add");

  const std::int64_t cols = call.extents[RowAxis::cols], pairs = call.extents[RowAxis::pairs];
  const std::int64_t table_rows = call.extents[RowAxis::table_rows];
  if (call.op == RowOp::rope && !is_empty(call)) {
    require(pairs >= 1 && 2 * pairs <= cols, call, "cos and sin have {} columns; a head of {} takes 1 to {}", pairs,
            cols, cols / 2);
    require(table_rows >= (call.has(positions) ? 1 : call.extents[RowAxis::rows]), call,
            "cos and sin have {} rows, and need one for each position", table_rows);
  }
  constexpr std::int64_t most_positions = 1 << 22;
  require(call.op != RowOp::rope_tables || table_rows <= most_positions, call,
          "{} positions are asked for, and the limit is {}", table_rows, most_positions);
  if (call.op != RowOp::sample) return;
  require(cols >= 1 && cols <= max_vocabulary, call, "a row has {} logits, and must have 1 to {}", cols,
          max_vocabulary);
  require(!variant_of(call).draws || (call.has(seeds) && call.has(positions)), call,
          "a draw needs seeds and positions, one of each for each row; temperature 0 needs neither");
}

bool is_empty(const RowCall& call) {
  return std::ranges::any_of(info_of(call.op).tensors.back().axes,
                             [&](RowAxis axis) { return call.extents[axis] == 0; });
}

RowProblem problem_of(const RowCall& call) {
  RowProblem problem{.op = call.op, .extents = call.extents, .variant = variant_of(call)};
  for (const RowTensorInfo& tensor : info_of(call.op).tensors) {
    if (call.has(tensor.slot)) problem.tensors[tensor.slot] = layout_of(call, tensor);
  }
  return problem;
}

std::int64_t load_integer(const RowView& view, std::int64_t offset) {
  if (view.dtype == DType::i32) return static_cast<const std::int32_t*>(view.data)[offset];
  return static_cast<const std::int64_t*>(view.data)[offset];
}

void store_integer(const RowView& view, std::int64_t offset, std::int64_t value) {
  const int size = size_of(view.dtype);
  std::memcpy(static_cast<std::byte*>(view.data) + offset * size, &value, size);
}

}  // namespace samebit
