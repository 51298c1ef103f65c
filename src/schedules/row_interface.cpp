#include "schedules/row_interface.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "schedules/row_ops.hpp"

namespace samebit {
namespace {

using ir::Expr;
using symbolic::Real;
using symbolic::Word;

/// In elements, of the widest access along a row.
int widest_access(const RowProblem& problem) {
  int widest = 1;
  for (const std::optional<OperandLayout>& layout : problem.tensors.values) {
    if (layout) widest = std::max(widest, layout->vector_bytes / size_of(layout->dtype));
  }
  return widest;
}

ir::Scalar extent_of(RowAxis axis, const RowProblem& problem, const RowConfig& config) {
  ir::Scalar scalar{std::string(name_of(axis)), ir::Type::i32, 1, max_extent};
  if (axis == RowAxis::pairs && problem.op == RowOp::rope) {
    scalar.minimum = widest_access(problem);
    scalar.maximum /= 2;
  }
  if (axis != RowAxis::cols) return scalar;
  if (config.family == RowFamily::held) scalar.maximum = config.cols();
  if (problem.op == RowOp::sample) {
    scalar.maximum = max_vocabulary;
  } else if (has_row_result(problem.op) && config.family != RowFamily::split) {
    scalar.minimum = 0;
  }
  return scalar;
}

}  // namespace

RowInterface::RowInterface(const RowProblem& problem, const RowConfig& config) {
  const RowOpInfo& info = info_of(problem.op);
  declared.flushes = true;
  for (int axis = 0; axis < row_axis_count; ++axis) {
    extents.values[axis] = declare(declared, extent_of(static_cast<RowAxis>(axis), problem, config));
  }
  for (const RowSettingInfo& setting : info.settings) {
    const bool is_real = setting.kind == RowSettingInfo::Kind::real;
    settings[setting.setting] =
        declare(declared, ir::Scalar{std::string(setting.name), is_real ? ir::Type::f32 : ir::Type::i32, 0,
                                     is_real ? 0 : static_cast<int>(setting.maximum)});
  }
  for (const RowTensorInfo& described : info.tensors) {
    // A tensor without axes keeps the place of one that is absent.
    ir::GlobalTensor tensor{std::string(described.name)};
    if (problem.has(described.slot)) {
      const OperandLayout& layout = problem[described.slot];
      tensor.dtype = is_real(layout.dtype) ? layout.dtype : DType::i32;
      tensor.use = described.is_output ? ir::Use::output : ir::Use::input;
      for (const RowAxis axis : described.axes) tensor.extents.push_back(extents[axis]);
      if (layout.dtype == DType::i64) tensor.extents.emplace_back(2);
      if (layout.contiguous == Contiguous::along_row) {
        tensor.contiguous_axis = static_cast<int>(described.axes.size()) - 1;
        tensor.vector_bytes = layout.vector_bytes;
      }
    }
    tensors[described.slot] = declare(declared, std::move(tensor));
  }
  const Expr cols = extents[RowAxis::cols], pairs = extents[RowAxis::pairs];
  const std::vector<Expr> of_totals{extents[RowAxis::rows], max_row_passes, tiles_of(cols, row_chunk)};
  totals = declare(declared, config.family == RowFamily::split
                                 ? ir::GlobalTensor{"totals", DType::f32, ir::Use::scratch, of_totals, 2}
                                 : ir::GlobalTensor{"totals"});
  if (problem.op != RowOp::rope) return;
  declared.requirements.push_back({less(pairs * 2, cols + 1) & equal(pairs % widest_access(problem), 0),
                                   "the pairs must lie within a head, in whole vectors"});
}

Arguments gpu_row_arguments(const RowCall& call, void* workspace) {
  const RowOpInfo& info = info_of(call.op);
  Arguments arguments;
  auto* scalar = arguments.scalars.data();
  for (const std::int64_t extent : call.extents.values) *scalar++ = static_cast<std::int32_t>(extent);
  for (const RowSettingInfo& setting : info.settings) {
    *scalar++ = setting.kind == RowSettingInfo::Kind::real ? std::bit_cast<std::int32_t>(call.real(setting.setting))
                                                           : static_cast<std::int32_t>(call.settings[setting.setting]);
  }
  TensorArgument* argument = arguments.tensors.data();
  for (const RowTensorInfo& tensor : info.tensors) {
    if (call.has(tensor.slot)) {
      const RowView& view = call[tensor.slot];
      *argument = {view.data, {view.strides[0], view.strides[1], view.strides[2]}};
      if (view.dtype == DType::i64) argument->strides = {2 * view.strides[0], 1};
    }
    ++argument;
  }
  const auto chunks = ceil_div<std::int64_t>(call.extents[RowAxis::cols], row_chunk);
  *argument = {workspace, {max_row_passes * chunks, chunks, 1}};
  return arguments;
}

std::optional<Groups> RowKernel::groups_of(RowSlot slot, int count) const {
  return problem.has(slot) ? std::optional(groups_in(slot, count)) : std::nullopt;
}

Real RowKernel::real_at(RowSlot slot, std::vector<Expr> coordinates) const {
  const DType dtype = problem[slot].dtype;
  const ir::Words word = code.registers("cell", ir::Type::i32, 1);
  code.load(word.at(0), code.global(interface.tensors[slot], std::move(coordinates)), size_of(dtype));
  return Real(code.let("element", word.element(dtype, 0)));
}

symbolic::WordPair RowKernel::integer_at(RowSlot slot, const Expr& row) const {
  const auto word = [&](std::vector<Expr> coordinates) {
    return Word(team.read(code.global(interface.tensors[slot], std::move(coordinates)), ir::Type::i32));
  };
  if (problem[slot].dtype == DType::i64) return {word({row, 0}), word({row, 1})};
  const Word low = word({row});
  return {low, select(less(low, 0), Word(-1), Word(0))};
}

Expr RowKernel::index_at(RowSlot slot, const Expr& row) const {
  const symbolic::WordPair value = integer_at(slot, row);
  const Expr is_large = less(0, value.high.expr) | less(value.low.expr, 0);
  const Expr if_natural = select(is_large, std::numeric_limits<std::int32_t>::max(), value.low.expr);
  return code.let("index", select(less(value.high.expr, 0), -1, if_natural));
}

ir::KernelSchedule finish_row_kernel(ir::KernelBuilder& kernel, const RowProblem& problem,
                                     const RowInterface& interface, const RowConfig& config, const Target& target,
                                     const std::function<void(const RowKernel&)>& body) {
  kernel.role("all", config.warps());
  // Left alone, the device's compiler takes half as many again, and fewer rows are in flight.
  constexpr int enough_registers = 64;
  if (config.family == RowFamily::held && config.groups == groups_per_chunk &&
      registers_of(problem, config, target) <= enough_registers) {
    kernel.kernel().blocks_per_multiprocessor =
        std::clamp(target.registers_per_multiprocessor / enough_registers / warp_size / config.warps(), 1, 16);
  }
  const Spread spread{run_of(problem, config, target),
                      config.family == RowFamily::map ? config.threads : std::min(config.threads, warp_size)};
  kernel.per_thread(interface.declared, [&](ir::ThreadCode& code) {
    const Team team(code, target, config.warps());
    body(RowKernel(problem, interface, team, config.is_thin() ? thin_spread : spread));
  });
  return kernel.finish();
}

}  // namespace samebit
