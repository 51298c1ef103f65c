#include "ops/row_emission.hpp"

#include "backends/cpu/cpu_backend.hpp"
#include "ops/row_judge.hpp"
#include "schedules/row_ops.hpp"

namespace samebit {
namespace {

DeviceCheck check_for(const RowProblem& problem, const RowSettings& settings) {
  constexpr std::int64_t most_cols = 64;
  const std::unique_ptr<Backend> host = open_cpu();
  RowScratch scratch(*host, corner_of(problem, most_cols), 0);
  scratch.fill_extreme();
  RowCall call = scratch.call();
  call.settings = settings;
  reference_row_op(call);

  DeviceCheck check{gpu_row_arguments(call, nullptr)};
  for (const RowScratch::Part& part : scratch.parts()) {
    const auto dense = part.matrix.memory().subspan(part.first_byte, part.bytes);
    check.contents.at(part.info - info_of(problem.op).tensors.data()).assign(dense.begin(), dense.end());
  }
  return check;
}

}  // namespace

Emission row_emission(const RowPlan& plan, const Target& target) {
  Emission emission;
  const RowCall call = plan.call(0);
  if (plan.call_count() == 1) emission.call = gpu_row_arguments(call, nullptr);
  if (target.dialect != Dialect::cuda) emission.check = check_for(plan.problem(), call.settings);
  return emission;
}

}  // namespace samebit
