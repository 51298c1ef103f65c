#include "ops/matmul_class.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace samebit {
namespace {

std::string_view describe(std::optional<DType> dtype) { return dtype ? name_of(*dtype) : "none"; }

}  // namespace

std::string matmul_tuning_class(const MatmulProblem& problem) {
  const Arithmetic& arithmetic = problem.arithmetic;
  std::string text =
      fmt::format("matmul batch={} m={} n={} k={} a={} b={} out={} bias={} c={} contract={} operands={} k_pieces={}",
                  problem.batch, bucket_text(problem.m), problem.n, problem.k, layout_text(problem.a),
                  layout_text(problem.b), layout_text(problem.out), describe(problem.bias), describe(problem.c),
                  name_of(arithmetic.contract), name_of(arithmetic.operands), arithmetic.k_pieces);
  if (problem.packed) text += fmt::format(" weights={}", packed_format_of(problem).name);
  if (arithmetic.int_dot) text += " int_dot=1";
  if (problem.norm) text += " norm=" + layout_text(*problem.norm);
  return text;
}

std::vector<std::int64_t> batch_ladder(std::int64_t most,
                                       const std::function<MatmulProblem(std::int64_t m)>& problem_at) {
  // Alignment repeats after this many rows, since it counts up to 16 bytes.
  constexpr std::int64_t period = 16;
  std::map<std::string, std::int64_t> largest;
  const auto visit_below = [&](std::int64_t top) {
    for (std::int64_t m = top; m > std::max<std::int64_t>(top - period, 0); --m) {
      std::int64_t& known = largest[matmul_tuning_class(problem_at(m))];
      known = std::max(known, m);
    }
  };
  visit_below(most);
  visit_below(std::min(most, period));
  // A batch that shares b becomes more rows, which moves the buckets' ends. Slices of it join only at full height.
  for (const std::int64_t m : {most, std::max<std::int64_t>(most - 1, 1)}) {
    const std::int64_t fold = std::max<std::int64_t>(problem_at(m).m / m, 1);
    for (const std::int64_t top : batch_ladder(most * fold)) visit_below(top / fold);
  }
  std::vector<std::int64_t> ladder;
  ladder.reserve(largest.size());
  for (const auto& [tuning_class, m] : largest) ladder.push_back(m);
  std::ranges::sort(ladder);
  return ladder;
}

}  // namespace samebit
