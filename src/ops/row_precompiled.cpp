#include "ops/row_precompiled.hpp"

#include "backends/cpu/row_ops.hpp"
#include "base/error.hpp"
#include "ops/kernel_sources.hpp"
#include "schedules/row_interface.hpp"

namespace samebit {
namespace {

/// The CPU's kernels assume nothing of a layout.
RowProblem any_layout(RowProblem problem) {
  for (std::optional<OperandLayout>& layout : problem.tensors.values) {
    if (layout) layout = {layout->dtype, Contiguous::neither, size_of(layout->dtype)};
  }
  return problem;
}

/// The inverse of `gpu_row_arguments`.
RowCall call_of(const RowProblem& problem, const Arguments& arguments) {
  const RowOpInfo& info = info_of(problem.op);
  RowCall call(problem.op);
  const std::int32_t* scalar = arguments.scalars.data();
  for (std::int64_t& extent : call.extents.values) extent = *scalar++;
  for (const RowSettingInfo& setting : info.settings) {
    const std::int32_t word = *scalar++;
    call.settings[setting.setting] = setting.kind == RowSettingInfo::Kind::real ? double{float_of(word)} : word;
  }
  for (std::size_t id = 0; id < info.tensors.size(); ++id) {
    const RowSlot slot = info.tensors[id].slot;
    if (!problem.has(slot)) continue;
    const auto& [data, strides] = arguments.tensors.at(id);
    const DType dtype = problem[slot].dtype;
    call.tensors[slot] = dtype == DType::i64 ? RowView{data, dtype, {strides[0] / 2}}
                                             : RowView{data, dtype, {strides[0], strides[1], strides[2]}};
  }
  return call;
}

}  // namespace

std::shared_ptr<const Executable> precompiled_row_op(const Backend& cpu, const RowProblem& problem,
                                                     const std::string& schedule) {
  if (const std::string why = cpu_row_refusal(problem, schedule); !why.empty()) {
    fail(ErrorKind::bad_input, "{}: {}", info_of(problem.op).name, why);
  }
  // A loop takes rows of any length.
  const Precompiled kernel = cpu_kernel(schedule, RowInterface(any_layout(problem), {RowFamily::loop}).declared);
  return std::make_shared<const Executable>(cpu, kernel, [problem, schedule](const Arguments& arguments) {
    cpu_row_op(call_of(problem, arguments), schedule);
  });
}

}  // namespace samebit
