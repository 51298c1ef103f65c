#include "backends/cpu/row_ops.hpp"

#include <algorithm>
#include <bit>

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/schedule.hpp"
#include "backends/cpu/threads.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

constexpr int most_rows = 65536;

// Spelt `whole-r16`, for tasks of 16 rows, or `split`, where the threads share each row in turn.
struct RowSchedule {
  int rows;

  [[nodiscard]] bool splits() const { return rows == 0; }
  [[nodiscard]] std::string name() const { return splits() ? "split" : fmt::format("whole-r{}", rows); }
};

constexpr RowSchedule split{0};

std::optional<RowSchedule> parse_row_schedule(std::string_view name) {
  if (name == "split") return split;
  RowSchedule schedule{};
  return take_field(name, "whole-r", 1, most_rows, schedule.rows) && name.empty() ? std::optional(schedule)
                                                                                  : std::nullopt;
}

struct RowWork {
  RowWork(RowOp op, const RowExtents& extents)
      : rows(extents[op == RowOp::rope_tables ? RowAxis::table_rows : RowAxis::rows]),
        chunks(ceil_div<std::int64_t>(extents[RowAxis::cols], row_chunk)),
        can_split(op != RowOp::rope && op != RowOp::rope_tables) {
    const std::int64_t elements =
        op == RowOp::rope_tables ? extents[RowAxis::pairs] : extents[RowAxis::heads] * extents[RowAxis::cols];
    // A row's own steps take as long as some elements, and an element as long as some multiply-adds.
    const bool is_sum = op == RowOp::sum || op == RowOp::mean;
    per_row = (elements + 128) * (is_sum ? 8 : 32);
  }

  [[nodiscard]] int threads(const Machine& machine, RowSchedule schedule) const {
    return machine.threads_for(schedule.splits() ? 1 : rows, per_row);
  }

  std::int64_t rows, chunks;
  bool can_split;
  std::int64_t per_row;  // In multiply-adds.
};

RowSchedule default_schedule(const Machine& machine, const RowWork& work) {
  const int sharing = work.can_split ? std::min(work.threads(machine, split), row_strands) : 1;
  const std::int64_t rounds = ceil_div<std::int64_t>(work.rows, machine.threads);
  // Threads that share a row wait for one another after each pass, so that has to save a good part of the time.
  if (5 * work.rows < 4 * rounds * sharing) return split;
  const std::int64_t rows = std::clamp<std::int64_t>(machine.least_work_per_thread / work.per_row, 1, most_rows);
  return {static_cast<int>(std::bit_floor(static_cast<unsigned>(rows)))};
}

void run(const Machine& machine, const RowCall& call, RowSchedule schedule) {
  if (is_empty(call)) return;
  const RowWork work(call.op, call.extents);
  const int threads = work.threads(machine, schedule);
  const std::int64_t step = schedule.splits() ? work.rows : schedule.rows;
  for_each_task(threads, ceil_div(work.rows, step), [&](std::int64_t task) {
    const Flushing flushing(machine.kernels->unit_flushes);
    for (std::int64_t row = task * step; row < std::min(work.rows, (task + 1) * step); ++row) {
      machine.kernels->compute_row(call, row, schedule.splits() ? threads : 1);
    }
  });
}

std::string refusal(RowOp op, const RowExtents& extents, std::string_view name) {
  const std::optional<RowSchedule> schedule = parse_row_schedule(name);
  const RowWork work(op, extents);
  if (schedule && (!schedule->splits() || work.can_split)) return {};
  const std::string usual = default_schedule(this_machine(), work).name();
  if (schedule)
    return fmt::format("split cannot run {}, whose rows are not cut into chunks; use {}", info_of(op).name, usual);
  return fmt::format("'{}' is not a CPU schedule; use a name such as {}: split, or whole-r1 to whole-r{}", name, usual,
                     most_rows);
}

}  // namespace

void share_row(int parts, bool flushing, const std::function<void(int)>& work) {
  for_each_task(parts, parts, [&](std::int64_t part) {
    const Flushing mode(flushing);
    work(static_cast<int>(part));
  });
}

void row_op_on(const Machine& machine, const RowCall& call) {
  run(machine, call, default_schedule(machine, {call.op, call.extents}));
}

void row_op_on(const Machine& machine, const RowCall& call, std::string_view schedule) {
  const std::optional<RowSchedule> parsed = parse_row_schedule(schedule);
  if (const std::string why = refusal(call.op, call.extents, schedule); !parsed || !why.empty()) {
    fail(parsed ? ErrorKind::unsupported : ErrorKind::bad_input, "{}: {}", info_of(call.op).name, why);
  }
  run(machine, call, *parsed);
}

}  // namespace samebit::cpu

namespace samebit {

std::vector<std::string> cpu_row_schedules(const RowProblem& problem) {
  const cpu::RowWork work(problem.op, problem.extents);
  const cpu::RowSchedule usual = cpu::default_schedule(cpu::this_machine(), work);
  std::vector<std::string> names{usual.name()};
  if (!usual.splits() && work.can_split && work.chunks > 1 && work.rows <= 256) names.push_back(cpu::split.name());
  // From one task for all rows on, the rest would run alike.
  for (int rows = 1; rows <= 4096 && (rows == 1 || rows / 8 < work.rows); rows *= 8) {
    if (usual.splits() || std::min<std::int64_t>(rows, work.rows) != std::min<std::int64_t>(usual.rows, work.rows)) {
      names.push_back(cpu::RowSchedule{rows}.name());
    }
  }
  return names;
}

std::string default_cpu_row_schedule(const RowProblem& problem) {
  return cpu::default_schedule(cpu::this_machine(), {problem.op, problem.extents}).name();
}

std::string cpu_row_refusal(const RowProblem& problem, std::string_view schedule) {
  return cpu::refusal(problem.op, problem.extents, schedule);
}

std::int64_t cpu_row_tasks(const RowProblem& problem, std::string_view schedule) {
  const std::optional<cpu::RowSchedule> parsed = cpu::parse_row_schedule(schedule);
  if (!parsed) return 0;
  const cpu::RowWork work(problem.op, problem.extents);
  if (!parsed->splits()) return ceil_div<std::int64_t>(work.rows, parsed->rows);
  return work.rows *
         std::clamp<std::int64_t>(work.chunks, 1, std::min(row_strands, work.threads(cpu::this_machine(), *parsed)));
}

void cpu_row_op(const RowCall& call, std::string_view schedule) { cpu::row_op_on(cpu::this_machine(), call, schedule); }

}  // namespace samebit
