#include "ops/matmul_class.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>

namespace samebit {
namespace {

constexpr std::int64_t second_bucket_top = 8;

std::string bucket_of(std::int64_t m) {
  if (m <= 1) return "1";
  if (m <= second_bucket_top) return "2-8";
  const std::uint64_t top = std::bit_ceil(static_cast<std::uint64_t>(m));
  return fmt::format("{}-{}", top / 2 + 1, top);
}

std::string describe(const OperandLayout& layout) {
  static constexpr std::array<std::string_view, 3> orders{"rows", "columns", "strided"};
  return fmt::format("{}/{}/{}{}", name_of(layout.dtype), orders.at(static_cast<std::size_t>(layout.contiguous)),
                     layout.vector_bytes, layout.on_host ? "/host" : "");
}

std::string_view describe(std::optional<DType> dtype) { return dtype ? name_of(*dtype) : "none"; }

}  // namespace

std::string matmul_tuning_class(const MatmulProblem& problem) {
  const Arithmetic& arithmetic = problem.arithmetic;
  std::string text =
      fmt::format("matmul batch={} m={} n={} k={} a={} b={} out={} bias={} c={} contract={} operands={} k_pieces={}",
                  problem.batch, bucket_of(problem.m), problem.n, problem.k, describe(problem.a), describe(problem.b),
                  describe(problem.out), describe(problem.bias), describe(problem.c), name_of(arithmetic.contract),
                  name_of(arithmetic.operands), arithmetic.k_pieces);
  if (problem.packed) text += fmt::format(" weights={}", packed_format(*problem.packed).name);
  if (arithmetic.int_dot) text += " int_dot=1";
  if (problem.norm) text += " norm=" + describe(*problem.norm);
  return text;
}

std::vector<std::int64_t> batch_ladder(std::int64_t most) {
  std::vector<std::int64_t> ladder;
  for (std::int64_t size = 1; size < most; size = std::max(2 * size, second_bucket_top)) ladder.push_back(size);
  ladder.push_back(most);
  return ladder;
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
