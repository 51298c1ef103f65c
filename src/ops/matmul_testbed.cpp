#include "ops/matmul_testbed.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

using Weights = MatmulScratch::Weights;

constexpr std::int64_t tiny_k = 64;
constexpr std::int64_t cancelling_k = 512;
constexpr std::int64_t corner_reference_products = 1 << 17;

/// Its extents are the problem's own or powers of two, so every schedule of the problem can run it.
MatmulProblem corner_of(MatmulProblem problem, std::int64_t k) {
  constexpr std::int64_t longest_step = 1024;
  const std::int64_t pieces = problem.arithmetic.k_pieces;
  problem.batch = 1;
  problem.k = std::min(problem.k, pieces == 1 ? k : pieces * longest_step);
  if (problem.packed) problem.k = round_up<std::int64_t>(problem.k, block_format(*problem.packed).weights);
  std::int64_t side = 256;
  while (side > 16 && side * side * problem.k > 256 * 256 * k) side /= 2;
  problem.m = std::min(problem.m, side);
  problem.n = std::min(problem.n, side);
  return problem;
}

}  // namespace

double MatmulTestbed::bytes_for(const Backend& backend, const MatmulKernels& kernels, const MatmulProblem& problem,
                                const std::string& schedule, Weights weights) {
  double bytes = 0;
  for (const auto& [part, part_weights] : {std::pair{problem, weights},
                                           {corner_of(problem, tiny_k), Weights::warm},
                                           {corner_of(problem, cancelling_k), Weights::warm}}) {
    bytes += MatmulScratch::bytes_for(backend, kernels, part, schedule, part_weights) +
             MatmulJudge::host_bytes({part.batch, part.m, part.n, part.out});
  }
  return bytes;
}

MatmulTestbed::MatmulTestbed(Backend& backend, MatmulKernels& kernels, const MatmulProblem& problem,
                             std::span<const std::string> schedules, Weights weights, std::int64_t reference_products,
                             const Deadline& deadline)
    : kernels_(kernels),
      ordinary_("ordinary", {backend, kernels, problem, schedules, weights}, reference_products),
      tiny_("tiny", {backend, kernels, corner_of(problem, tiny_k), schedules, Weights::warm},
            corner_reference_products),
      cancelling_("cancelling", {backend, kernels, corner_of(problem, cancelling_k), schedules, Weights::warm},
                  corner_reference_products) {
  if (deadline.passed() || !ordinary_.scratch.randomise(deadline)) {
    throw NoTime{"the budget ran out before anything could be timed"};
  }
  tiny_.scratch.fill_tiny();
  cancelling_.scratch.fill_cancelling();
}

Stopwatch MatmulTestbed::stopwatch(const std::string& schedule, int launches) {
  return ordinary_.scratch.stopwatch(kernels_.load(ordinary_.scratch.problem(), schedule), launches);
}

std::optional<Fault> MatmulTestbed::fault(const std::string& schedule) {
  const MatmulKernel kernel = kernels_.load(ordinary_.scratch.problem(), schedule);
  return fault_in_trials<MatmulJudge>(
      schedule, {{"", &ordinary_.judge}, {tiny_.inputs, &tiny_.judge}, {cancelling_.inputs, &cancelling_.judge}},
      [&](MatmulJudge& judge) { return judge.fault(schedule, kernel); });
}

std::optional<Fault> fault_in_corner(Backend& backend, MatmulKernels& kernels, const MatmulProblem& problem,
                                     const std::string& schedule) {
  constexpr std::int64_t side = 128;
  MatmulProblem corner = corner_of(problem, side);
  corner.m = std::min(corner.m, side);
  corner.n = std::min(corner.n, side);
  return MatmulTestbed(backend, kernels, corner, {&schedule, 1}, Weights::warm, corner_reference_products,
                       Deadline::never())
      .fault(schedule);
}

}  // namespace samebit
