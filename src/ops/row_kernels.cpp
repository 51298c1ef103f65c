#include "ops/row_kernels.hpp"

#include <utility>

#include "backends/cpu/row_ops.hpp"
#include "base/error.hpp"
#include "ops/class_text.hpp"
#include "ops/kernel_sources.hpp"
#include "ops/row_plan.hpp"
#include "ops/row_precompiled.hpp"
#include "schedules/row_ops.hpp"

namespace samebit {
namespace {

/// Extents are run-time values, and a kernel is the same wherever its memory lies.
std::string key_of(const RowProblem& problem, const std::string& schedule) {
  RowProblem any = problem;
  any.extents = {};
  for (std::optional<OperandLayout>& layout : any.tensors.values) {
    if (layout) layout->on_host = false;
  }
  return schedule + ' ' + row_tuning_class(any);
}

constexpr KernelBinding<RowKernels> binding{key_of, gpu_row_arguments};

class CpuRows final : public PrecompiledKernels<RowKernels> {
 public:
  explicit CpuRows(const Backend& backend) : PrecompiledKernels(binding), backend_(backend) {}

  [[nodiscard]] std::vector<std::string> schedules(const RowProblem& problem) const override {
    return cpu_row_schedules(problem);
  }
  [[nodiscard]] std::string default_schedule(const RowProblem& problem) const override {
    return default_cpu_row_schedule(problem);
  }
  [[nodiscard]] std::string refusal(const RowProblem& problem, std::string_view schedule) const override {
    return cpu_row_refusal(problem, schedule);
  }

 private:
  [[nodiscard]] std::shared_ptr<const Executable> wrap(const RowProblem& problem,
                                                       const std::string& schedule) const override {
    return precompiled_row_op(backend_, problem, schedule);
  }

  const Backend& backend_;
};

class GeneratedRows final : public GeneratedKernels<RowKernels> {
 public:
  explicit GeneratedRows(ProgramLoader loader) : GeneratedKernels(binding, std::move(loader)) {}

  [[nodiscard]] std::vector<std::string> schedules(const RowProblem& problem) const override {
    return gpu_row_schedules(problem, target());
  }
  [[nodiscard]] std::string default_schedule(const RowProblem& problem) const override {
    return default_gpu_row_schedule(problem, target());
  }
  [[nodiscard]] std::string default_with_workspace(const RowProblem& problem) const override {
    return default_gpu_row_schedule(problem, target(), /*has_workspace=*/true);
  }
  [[nodiscard]] std::string refusal(const RowProblem& problem, std::string_view schedule) const override {
    return gpu_row_refusal(problem, target(), schedule);
  }
  [[nodiscard]] std::size_t workspace_bytes(const RowProblem& problem, std::string_view schedule) const override {
    return gpu_row_workspace_bytes(problem, schedule);
  }
  [[nodiscard]] Work work(const RowProblem& problem, std::string_view schedule) const override {
    Work work = RowKernels::work(problem, schedule);
    work.family = gpu_row_family(schedule);
    return work;
  }

 private:
  [[nodiscard]] Verified compile(const RowProblem& generated, const std::string& schedule) const override {
    return compile_gpu_row_op(generated, target(), schedule);
  }
};

}  // namespace

Work RowKernels::work(const RowProblem& problem, std::string_view /*schedule*/) const {
  const auto rows = static_cast<double>(problem.extents[batch_axis(problem.op)]);
  Work work{.blocks = rows};
  for (const RowTensorInfo& tensor : info_of(problem.op).tensors) {
    if (!problem.has(tensor.slot)) continue;
    double bytes = size_of(problem[tensor.slot].dtype);
    // Each row reads one row of a table.
    for (const RowAxis axis : tensor.axes)
      bytes *= axis == RowAxis::table_rows ? rows : static_cast<double>(problem.extents[axis]);
    work.bytes += bytes;
  }
  return work;
}

std::string row_tuning_class(const RowProblem& problem) {
  const RowOpInfo& op = info_of(problem.op);
  const RowExtents& extents = problem.extents;
  std::string text = fmt::format("{} rows={}", op.name, bucket_text(extents[batch_axis(op.op)]));
  if (op.op != RowOp::rope_tables) text += fmt::format(" n={}", extents[RowAxis::cols]);
  if (op.op == RowOp::rope) text += fmt::format(" heads={}", extents[RowAxis::heads]);
  if (problem.has(RowSlot::cos)) text += fmt::format(" pairs={}", extents[RowAxis::pairs]);
  for (const RowTensorInfo& tensor : op.tensors) {
    if (problem.has(tensor.slot)) text += fmt::format(" {}={}", tensor.name, layout_text(problem[tensor.slot]));
  }
  const auto [tanh, interleaved, draws, top_k, top_p, function] = problem.variant;
  for (const auto& [is_set, name] :
       {std::pair{tanh, "tanh"}, {interleaved, "interleaved"}, {draws, "draws"}, {top_k, "top_k"}, {top_p, "top_p"}}) {
    if (is_set) text += fmt::format(" {}=1", name);
  }
  if (op.op == RowOp::pointwise) text += fmt::format(" function={}", name_of(function));
  return text;
}

std::unique_ptr<RowKernels> row_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache, bool frozen) {
  if (backend.target() == nullptr) return std::make_unique<CpuRows>(backend);
  return std::make_unique<GeneratedRows>(ProgramLoader(backend, library, std::move(cache), frozen));
}

}  // namespace samebit
