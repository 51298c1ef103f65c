#include "schedules/row_ops.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "compiler/facts.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/verify/verify.hpp"
#include "schedules/row_interface.hpp"

namespace samebit {
namespace {

using Scalars = decltype(Arguments::scalars);

constexpr std::string_view not_a_name = "it is not the name of a GPU schedule for row ops";

RowConfig config_named(std::string_view schedule) {
  const std::optional<RowConfig> config = parse_row_config(schedule);
  if (!config) fail(ErrorKind::bad_input, "schedule '{}' is refused: {}", schedule, not_a_name);
  return *config;
}

ir::Schedule build(const RowProblem& problem, const RowConfig& config, const Target& target) {
  const auto builder = config.family == RowFamily::map ? build_row_map : build_row_reduction;
  ir::Schedule schedule = (problem.op == RowOp::sample ? build_sample : builder)(problem, config, target);
  // Identities, traces and launch plans take the schedule's name from its first kernel.
  schedule.kernels.front().name = name_of(config);
  return schedule;
}

Scalars scalars_of(const RowExtents& extents) {
  Scalars scalars{};
  std::ranges::copy(extents.values, scalars.begin());
  return scalars;
}

std::string whole_refusal(const RowProblem& problem, const RowConfig& config, const Target& target) {
  std::string why = refusal_of(problem, config, target);
  const bool has_long_loops = config.family == RowFamily::loop || config.family == RowFamily::split;
  if (!why.empty() || target.max_loop_tests == 0 || !has_long_loops) return why;
  ir::Findings findings;
  for (const ir::Kernel& kernel : ir::lower(build(problem, config, target), target, findings).kernels) {
    if (loop_tests(kernel, scalars_of(problem.extents).data(), target.emulates_reals(true)) >= target.max_loop_tests) {
      why = fmt::format("this driver would cut its loops short after {} turns; use lavapipe 26 or later, or the cpu",
                        target.max_loop_tests);
    }
  }
  return why;
}

/// Ragged and whole rows, and rows that take each loop round more than once.
std::vector<Scalars> further_cases(const RowProblem& problem, const RowConfig& config) {
  const auto with = [](std::int64_t rows, std::int64_t cols) { return scalars_of({{rows, 1, cols, 1, 1}}); };
  if (problem.op == RowOp::rope) {
    const int cols = 2 * config.cols();
    return {scalars_of({{2, config.rows + 1, 2 * cols, 2, cols}}),
            scalars_of({{1, 1, cols + 3 * group_size, 1, cols / 2 + group_size}})};
  }
  if (config.family == RowFamily::map) return {};
  if (config.family == RowFamily::held) return {with(config.rows + 1, config.cols())};
  if (problem.op == RowOp::sample) return {with(1, config.cols() / 2 + group_size)};
  return {with(1, row_strands * row_chunk + group_size)};
}

std::vector<RowConfig> candidates(const RowProblem& problem, const Target& target) {
  std::vector<RowConfig> legal;
  std::string why;
  for (const RowConfig& config : row_configs(problem, target)) {
    if (std::ranges::count(legal, config) > 0) continue;
    why = whole_refusal(problem, config, target);
    if (why.empty()) legal.push_back(config);
  }
  if (std::ranges::count(legal, RowFamily::split, &RowConfig::family) < std::ssize(legal)) return legal;
  fail(ErrorKind::unsupported, "{}: {} has no schedule for rows of {}: {}", info_of(problem.op).name, target.name,
       problem.extents[RowAxis::cols], why);
}

}  // namespace

std::vector<std::string> gpu_row_schedules(const RowProblem& problem, const Target& target) {
  std::vector<RowConfig> configs = candidates(problem, target);
  const auto first =
      std::ranges::find_if(configs, [](const RowConfig& config) { return config.family != RowFamily::split; });
  std::rotate(configs.begin(), first, first + 1);
  std::vector<std::string> names;
  names.reserve(configs.size());
  for (const RowConfig& config : configs) names.push_back(name_of(config));
  return names;
}

std::string default_gpu_row_schedule(const RowProblem& problem, const Target& target, bool has_workspace) {
  return has_workspace ? name_of(candidates(problem, target).front()) : gpu_row_schedules(problem, target).front();
}

std::string gpu_row_refusal(const RowProblem& problem, const Target& target, std::string_view schedule) {
  const std::optional<RowConfig> config = parse_row_config(schedule);
  return config ? whole_refusal(problem, *config, target) : std::string(not_a_name);
}

std::string_view gpu_row_family(std::string_view schedule) { return name_of(config_named(schedule).family); }

Verified compile_gpu_row_op(const RowProblem& problem, const Target& target, std::string_view schedule) {
  const RowConfig config = config_named(schedule);
  std::string why = whole_refusal(problem, config, target);
  if (why.empty()) {
    const Verification verification = verify(build(problem, config, target), target, further_cases(problem, config));
    if (verification.verified) return *verification.verified;
    why = verification.findings.text();
  }
  fail(ErrorKind::unsupported, "{}: schedule '{}' is refused: {}", info_of(problem.op).name, schedule, why);
}

std::size_t gpu_row_workspace_bytes(const RowProblem& problem, std::string_view schedule) {
  if (config_named(schedule).family != RowFamily::split) return 0;
  return sizeof(float) * max_row_passes * problem.extents[RowAxis::rows] *
         ceil_div<std::int64_t>(problem.extents[RowAxis::cols], row_chunk);
}

}  // namespace samebit
