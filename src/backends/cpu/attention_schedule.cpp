#include "backends/cpu/attention_schedule.hpp"

#include <algorithm>

#include "backends/cpu/attention.hpp"
#include "backends/cpu/schedule.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

bool can_be_skinny(const AttentionProblem& problem) {
  return !uses_matrix_unit(problem.arithmetic.contract) &&
         !needs_rounding(problem.dtype(), problem.arithmetic.operands);
}

// That share one head of one sequence's cache.
std::int64_t rows_of(const AttentionShape& shape) { return std::max<std::int64_t>(shape.queries * shape.group(), 1); }

// A ragged batch is often all decode, although one sequence might have had all its tokens.
std::int64_t mean_rows_of(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  if (!problem.has_q_offsets || shape.batch == 0) return rows_of(shape);
  return std::min(rows_of(shape), ceil_div(shape.tokens * shape.group(), shape.batch));
}

bool sees_several_segments(const AttentionShape& shape) {
  return std::min(shape.capacity(), shape.back + shape.ahead + shape.queries) > attention_segment;
}

AttentionSchedule default_schedule(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  const bool is_skinny = can_be_skinny(problem) && mean_rows_of(problem) <= 12;
  if (is_skinny || rows_of(shape) <= strip_rows) return {is_skinny, strip_rows, sees_several_segments(shape)};

  const std::int64_t all_rows = (problem.has_q_offsets ? 1 : shape.batch) * shape.tokens * shape.heads;
  // Enough that the threads finish together, although causal tiles differ in length.
  const int threads = this_machine().threads;
  const int wanted_tasks = threads == 1 ? 1 : 4 * threads;
  // A tile's queries and sums stay in the second-level cache.
  const auto fitting = static_cast<std::int64_t>(cache_sizes().second_level / (4 * sizeof(float) * shape.head_size));
  int rows = 8 * strip_rows;
  while (rows > strip_rows && (rows > fitting || all_rows / rows < wanted_tasks)) rows /= 2;
  return {false, rows, all_rows / rows < wanted_tasks && sees_several_segments(shape)};
}

}  // namespace

std::string name_of(const AttentionSchedule& schedule) {
  return fmt::format("{}-r{}{}", schedule.is_skinny ? "skinny" : "packed", schedule.rows,
                     schedule.splits ? "-split" : "");
}

std::optional<AttentionSchedule> parse_attention_schedule(std::string_view name) {
  AttentionSchedule schedule{.is_skinny = name.starts_with("skinny"), .splits = name.ends_with("-split")};
  const int limit = schedule.is_skinny || schedule.splits ? strip_rows : max_attention_rows;
  if (!take_field(name, schedule.is_skinny ? "skinny-r" : "packed-r", 1, limit, schedule.rows)) return std::nullopt;
  return name == (schedule.splits ? "-split" : "") ? std::optional(schedule) : std::nullopt;
}

}  // namespace samebit::cpu

namespace samebit {

std::vector<std::string> cpu_attention_schedules(const AttentionProblem& problem) {
  using cpu::AttentionSchedule;
  using cpu::strip_rows;
  const std::int64_t rows = cpu::rows_of(problem.shape);
  std::vector<AttentionSchedule> schedules{cpu::default_schedule(problem)};
  const auto add = [&](const AttentionSchedule& schedule) {
    const auto runs_alike = [&](const AttentionSchedule& other) {
      return other.is_skinny == schedule.is_skinny && other.splits == schedule.splits &&
             std::min<std::int64_t>(other.rows, rows) == std::min<std::int64_t>(schedule.rows, rows);
    };
    if (std::none_of(schedules.begin(), schedules.end(), runs_alike)) schedules.push_back(schedule);
  };
  for (const int strips : {8, 4, 16, 2, 1}) add({false, strips * strip_rows, false});
  const bool may_split = cpu::mean_rows_of(problem) <= 8 * strip_rows && cpu::sees_several_segments(problem.shape);
  if (may_split) add({false, strip_rows, true});
  if (cpu::mean_rows_of(problem) <= strip_rows && cpu::can_be_skinny(problem)) {
    add({true, strip_rows, false});
    if (may_split) add({true, strip_rows, true});
  }
  std::vector<std::string> names(schedules.size());
  std::transform(schedules.begin(), schedules.end(), names.begin(), [](const auto& each) { return name_of(each); });
  return names;
}

std::string cpu_attention_refusal(const AttentionProblem& problem, std::string_view schedule) {
  const std::optional<cpu::AttentionSchedule> parsed = cpu::parse_attention_schedule(schedule);
  if (parsed && (!parsed->is_skinny || cpu::can_be_skinny(problem))) return {};
  const std::string usual = name_of(cpu::default_schedule(problem));
  if (parsed) return fmt::format("{} runs only fma, on keys and values that need no rounding; use {}", schedule, usual);
  return fmt::format(
      "'{0}' is not a CPU schedule; use a name such as {1}: packed-r1 to packed-r{2}, skinny-r1 to skinny-r{3}, or "
      "either up to r{3} with -split",
      schedule, usual, cpu::max_attention_rows, cpu::strip_rows);
}

}  // namespace samebit
