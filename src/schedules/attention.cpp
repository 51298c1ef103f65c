#include "schedules/attention.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "compiler/facts.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/verify/verify.hpp"
#include "schedules/attention_cases.hpp"
#include "schedules/attention_parts.hpp"
#include "schedules/attention_space.hpp"

namespace samebit {
namespace {

constexpr std::string_view not_an_attention_name = "it is not the name of a GPU schedule for attention";

AttentionConfig attention_config_named(std::string_view schedule) {
  const std::optional<AttentionConfig> config = parse_attention_config(schedule);
  if (!config) fail(ErrorKind::bad_input, "schedule '{}' is refused: {}", schedule, not_an_attention_name);
  return *config;
}

ir::Schedule build(const AttentionDesign& design) {
  const AttentionConfig& config = design.config;
  const AttentionInterface in(design.problem, config.heads, config.split);
  ir::Schedule schedule{in.declared,
                        {(config.is_sliced() ? build_sliced_attention : build_whole_attention)(design, in)}};
  if (config.split) schedule.kernels.push_back(build_attention_fold(design.problem, in));
  return schedule;
}

std::string whole_refusal(const AttentionDesign& design) {
  const Target& target = design.target;
  std::string why = design.refusal();
  if (!why.empty() || target.max_loop_tests == 0) return why;
  ir::Findings findings;
  const ir::Program program = ir::lower(build(design), target, findings);
  const auto scalars = attention_scalars(design.problem, design.problem.shape);
  for (const ir::Kernel& kernel : program.kernels) {
    if (loop_tests(kernel, scalars.data(), target.emulates_reals(program.interface.flushes)) >= target.max_loop_tests) {
      why = fmt::format("this driver would cut its loops short after {} turns; use lavapipe 26 or later, or the cpu",
                        target.max_loop_tests);
    }
  }
  return why;
}

std::vector<AttentionConfig> candidates(const AttentionProblem& problem, const Target& target) {
  std::vector<AttentionConfig> legal;
  std::string why =
      fmt::format("none computes {} of {}", name_of(problem.arithmetic.contract), name_of(problem.dtype()));
  for (const AttentionConfig& config : attention_configs(problem, target)) {
    const std::string refusal = whole_refusal({problem, config, target});
    if (refusal.empty()) legal.push_back(config);
    if (!refusal.empty()) why = refusal;
  }
  if (std::ranges::count(legal, false, &AttentionConfig::split) > 0) return legal;
  fail(ErrorKind::unsupported, "attention: {} has no schedule for {} slots and heads of {}: {}", target.name,
       problem.shape.capacity(), problem.shape.head_size, why);
}

}  // namespace

std::vector<std::string> gpu_attention_schedules(const AttentionProblem& problem, const Target& target) {
  std::vector<AttentionConfig> configs = candidates(problem, target);
  const auto first = std::ranges::find(configs, false, &AttentionConfig::split);
  std::rotate(configs.begin(), first, first + 1);
  std::vector<std::string> names;
  names.reserve(configs.size());
  for (const AttentionConfig& config : configs) names.push_back(name_of(config));
  return names;
}

std::string default_gpu_attention_schedule(const AttentionProblem& problem, const Target& target, bool has_workspace) {
  return has_workspace ? name_of(candidates(problem, target).front())
                       : gpu_attention_schedules(problem, target).front();
}

std::string gpu_attention_refusal(const AttentionProblem& problem, const Target& target, std::string_view schedule) {
  const std::optional<AttentionConfig> config = parse_attention_config(schedule);
  return config ? whole_refusal({problem, *config, target}) : std::string(not_an_attention_name);
}

AttentionFacts gpu_attention_facts(const AttentionProblem& problem, std::string_view schedule) {
  const AttentionConfig config = attention_config_named(schedule);
  return {name_of(config.family), attention_blocks(problem, config), config.split ? 2 : 1};
}

AttentionProblem as_generated(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  AttentionProblem generated = problem;
  generated.shape = {
      .heads = shape.group(), .head_size = shape.head_size, .page_size = problem.is_paged ? shape.page_size : 1};
  for (OperandLayout* layout : {&generated.q, &generated.k, &generated.v, &generated.out}) layout->on_host = false;
  return generated;
}

Verified compile_gpu_attention(const AttentionProblem& problem, const Target& target, std::string_view schedule) {
  const AttentionDesign design(problem, attention_config_named(schedule), target);
  std::string why = whole_refusal(design);
  if (why.empty()) {
    const Verification verification = verify(build(design), target, attention_edge_cases(design));
    if (verification.verified) return *verification.verified;
    why = verification.findings.text();
  }
  fail(ErrorKind::unsupported, "attention: schedule '{}' is refused: {}", schedule, why);
}

std::size_t gpu_attention_workspace_bytes(const AttentionProblem& problem, std::string_view schedule) {
  const AttentionShape& shape = problem.shape;
  if (!attention_config_named(schedule).split) return 0;
  std::size_t bytes = sizeof(float) * (shape.head_size + partial_tail) * shape.heads * shape.queries * shape.batch;
  const bool overflows = __builtin_mul_overflow(bytes, visible_segments(shape, problem.has_kv_starts), &bytes);
  return overflows ? SIZE_MAX / 2 : bytes;
}

}  // namespace samebit
