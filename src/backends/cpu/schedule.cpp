#include "backends/cpu/schedule.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <tuple>

#include "backends/cpu/kernels.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/matmul.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

constexpr std::string_view name_of(Family family) {
  constexpr std::array<std::string_view, 4> names{"packed", "skinny", "integer", "depthwise"};
  return names.at(static_cast<std::size_t>(family));
}

// The extents and B as the kernels see them.
struct Shape {
  std::int64_t m, n, k;
  DType b_dtype;
  bool b_by_column;
};

Shape shape_of(const MatmulProblem& problem) {
  const std::int64_t k = std::min(problem.k, piece_length(problem.k, problem.arithmetic.k_pieces));
  if (runs_transposed(problem)) {
    return {problem.n, problem.m, k, problem.a.dtype, problem.a.contiguous == Contiguous::along_row};
  }
  return {problem.m, problem.n, k, problem.b.dtype, problem.packed || problem.b.contiguous == Contiguous::along_column};
}

bool skinny_has_arithmetic(const MatmulProblem& problem) {
  return !uses_matrix_unit(problem.arithmetic.contract) &&
         !needs_rounding(shape_of(problem).b_dtype, problem.arithmetic.operands);
}

// Packing pays soonest for f32, which is only copied.
int most_skinny_rows(const MatmulProblem& problem) {
  const Shape shape = shape_of(problem);
  if (!problem.packed && shape.b_dtype == DType::f32) return 12;
  return shape.b_by_column ? 16 : 24;
}

Schedule default_packed(const MatmulProblem& problem) {
  const Shape shape = shape_of(problem);
  const int floats = cached_block_floats();
  const auto of_depth = [&](int k) { return Schedule{Family::packed, largest_packed.m, floats / k, k}; };
  // With few rows most of the time goes into fetching B, which likes long runs.
  const bool few_rows = shape.m <= 96;
  if (shape.b_by_column) return of_depth(few_rows && problem.packed ? floats / 128 : 256);
  if (few_rows) return of_depth(floats / largest_packed.n);
  // Short runs cost more than a block that spills into the next cache.
  return floats / 256 >= 512 ? of_depth(256) : Schedule{Family::packed, largest_packed.m, largest_packed.n, 256};
}

Schedule default_schedule(const MatmulProblem& problem) {
  const Shape shape = shape_of(problem);
  if (problem.arithmetic.int_dot) {
    // Few rows take the weights in memory order. Many keep a step of their codes in the second-level cache.
    return {Family::integer, strip_rows, 256, shape.m <= 16 ? largest_integer.k : 4096};
  }
  if (shape.m <= most_skinny_rows(problem) && skinny_has_arithmetic(problem)) {
    // Long runs along B's contiguous axis keep the hardware's prefetcher ahead.
    return shape.b_by_column ? Schedule{Family::skinny, 48, 256, 8192} : Schedule{Family::skinny, 48, 4096, 1024};
  }
  // The emulation keeps B's powers in the cache too, and spends so long on a block that packing hardly counts.
  if (uses_matrix_unit(problem.arithmetic.contract)) return {Family::packed, 384, shape.m <= 12 ? 64 : 128, 256};
  return default_packed(problem);
}

std::vector<Schedule> candidates(const MatmulProblem& problem) {
  const Shape shape = shape_of(problem);
  std::vector<Schedule> found{default_schedule(problem)};
  const auto effect = [&](const Schedule& schedule) {
    return std::tuple(schedule.family, std::min<std::int64_t>(schedule.m, shape.m),
                      std::min<std::int64_t>(schedule.n, shape.n), std::min<std::int64_t>(schedule.k, shape.k));
  };
  const auto offer = [&](const Schedule& schedule) {
    const auto same = [&](const Schedule& other) { return effect(other) == effect(schedule); };
    if (std::none_of(found.begin(), found.end(), same)) found.push_back(schedule);
  };
  if (problem.arithmetic.int_dot) {
    for (const int m : {strip_rows, 192}) {
      for (const int k : {largest_integer.k, 1024, 256}) {
        for (const int n : {256, 64, 1024}) offer({Family::integer, m, n, k});
      }
    }
    return found;
  }
  if (shape.m <= largest_skinny.m && skinny_has_arithmetic(problem)) {
    for (const int k : {8192, 1024}) {
      for (const int n : {256, 1024, 64, 4096}) offer({Family::skinny, largest_skinny.m, n, k});
    }
  }
  // Blocks of B from 64 KiB to 1 MiB, for second-level caches of any size.
  for (const int m : {1536, 192}) {
    for (const auto& [n, k] : {std::pair{512, 256},
                               {256, 512},
                               {128, 1024},
                               {256, 256},
                               {512, 512},
                               {1024, 256},
                               {1024, 128},
                               {128, 256},
                               {64, 1024},
                               {64, 256}}) {
      offer({Family::packed, m, n, k});
    }
  }
  return found;
}

}  // namespace

bool take_field(std::string_view& text, std::string_view prefix, int step, int limit, int& value) {
  if (!text.starts_with(prefix) || text.substr(prefix.size()).starts_with('0')) return false;
  const char* end = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), value).ptr;
  text.remove_prefix(end - text.data());
  return value > 0 && value <= limit && value % step == 0;
}

std::string name_of(const Schedule& schedule) {
  return fmt::format("{}-m{}-n{}-k{}", name_of(schedule.family), schedule.m, schedule.n, schedule.k);
}

std::optional<Schedule> parse_schedule(std::string_view name) {
  for (const Schedule& limit : {largest_packed, largest_skinny, largest_integer, largest_depthwise}) {
    if (!name.starts_with(name_of(limit.family))) continue;
    std::string_view rest = name.substr(name_of(limit.family).size());
    Schedule schedule{limit.family, 0, 0, 0};
    if (take_field(rest, "-m", row_step, limit.m, schedule.m) &&
        take_field(rest, "-n", col_step, limit.n, schedule.n) &&
        take_field(rest, "-k", limit.family == Family::integer ? panel_depth : k_step, limit.k, schedule.k) &&
        rest.empty()) {
      return schedule;
    }
  }
  return std::nullopt;
}

int cached_block_floats() {
  return static_cast<int>(std::bit_floor(std::clamp<std::size_t>(cache_sizes().second_level / 8, 1 << 15, 1 << 17)));
}

bool runs_transposed(const MatmulProblem& problem) {
  if (problem.packed) return false;
  if (std::min(problem.m, problem.n) < col_step) return problem.n < problem.m && problem.n <= col_step / 2;
  return problem.out.contiguous == Contiguous::along_column;
}

}  // namespace samebit::cpu

namespace samebit {

std::vector<std::string> cpu_matmul_schedules(const MatmulProblem& problem) {
  std::vector<std::string> names;
  for (const cpu::Schedule& schedule : cpu::candidates(problem)) names.push_back(name_of(schedule));
  return names;
}

std::string default_cpu_matmul_schedule(const MatmulProblem& problem) {
  return name_of(cpu::default_schedule(problem));
}

std::string cpu_matmul_refusal(const MatmulProblem& problem, std::string_view schedule) {
  const std::optional<cpu::Schedule> parsed = cpu::parse_schedule(schedule);
  const bool int_dot = problem.arithmetic.int_dot;
  if (!parsed) {
    return fmt::format(
        "'{}' is not a CPU schedule; use a name such as {}, with m, n and k multiples of {}, {} and {}, up to {}",
        schedule, default_cpu_matmul_schedule(problem), cpu::row_step, cpu::col_step,
        int_dot ? panel_depth : cpu::k_step,
        int_dot ? name_of(cpu::largest_integer) : name_of(cpu::largest_packed) + " or " + name_of(cpu::largest_skinny));
  }
  if (parsed->family == cpu::Family::depthwise) {
    return fmt::format("{} runs only convolutions; use {}", schedule, default_cpu_matmul_schedule(problem));
  }
  if ((parsed->family == cpu::Family::integer) != int_dot) {
    return fmt::format("{} {} the integer-dot contract; use {}", schedule, int_dot ? "cannot run" : "runs only",
                       default_cpu_matmul_schedule(problem));
  }
  if (parsed->family == cpu::Family::skinny && !cpu::skinny_has_arithmetic(problem)) {
    return fmt::format("{} runs only the contract fma, on weights that need no rounding; use {}", schedule,
                       default_cpu_matmul_schedule(problem));
  }
  return {};
}

}  // namespace samebit
