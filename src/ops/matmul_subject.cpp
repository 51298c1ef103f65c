#include "ops/matmul_subject.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ops/matmul_testbed.hpp"

namespace samebit {
namespace {

using Weights = MatmulScratch::Weights;

/// A few milliseconds of the scalar reference.
constexpr std::int64_t reference_products = 1 << 19;

double products_of(const MatmulProblem& problem) {
  return static_cast<double>(problem.batch * problem.m) *
         static_cast<double>(problem.n * std::max<std::int64_t>(problem.k, 1));
}

/// Tiles of all sizes divide `side`, so the part keeps the problem's alignment.
MatmulProblem part_of(MatmulProblem problem, std::int64_t side) {
  problem.batch = std::min(problem.batch, side / 64);
  for (std::int64_t* extent : {&problem.m, &problem.n, &problem.k}) *extent = std::min(*extent, side);
  if (problem.packed) problem.k = round_up<std::int64_t>(problem.k, block_format(*problem.packed).weights);
  return problem;
}

class MatmulSubject final : public Subject {
 public:
  MatmulSubject(Context& context, const MatmulProblem& problem)
      : context_(context), backend_(context.backend()), kernels_(context.kernels()), problem_(problem) {}

  [[nodiscard]] std::string tuning_class() const override { return matmul_tuning_class(problem_); }
  [[nodiscard]] Scope kind() const override { return Scope::dense; }
  [[nodiscard]] std::vector<std::string> candidates() const override { return kernels_.schedules(problem_); }
  [[nodiscard]] bool allows(const std::string& candidate) const override {
    return kernels_.refusal(problem_, candidate).empty();
  }
  [[nodiscard]] std::string source_hash(const std::string& candidate) const override {
    return kernels_.source_hash(problem_, candidate);
  }
  [[nodiscard]] Work work(const std::string& candidate) const override { return kernels_.work(problem_, candidate); }
  [[nodiscard]] double scratch_bytes(const std::string& candidate) const override {
    return MatmulTestbed::bytes_for(backend_, kernels_, problem_, candidate, Weights::cold);
  }

  [[nodiscard]] std::vector<Alternative> alternatives() const override {
    // Shorter pieces spend more on adding up than they can gain.
    constexpr std::int64_t shortest_piece = 256;
    std::vector<Alternative> found;
    if (problem_.arithmetic.int_dot) return found;
    for (int pieces = 1; pieces == 1 || (pieces <= 16 && pieces * shortest_piece <= problem_.k); pieces *= 2) {
      if (pieces == problem_.arithmetic.k_pieces) continue;
      MatmulProblem other = problem_;
      other.arithmetic.k_pieces = pieces;
      found.push_back({fmt::format("k_pieces={}", pieces), matmul_subject(context_, other)});
    }
    return found;
  }

  void build(const std::string& candidate, const GiveUp& give_up) override {
    kernels_.load(problem_, candidate, give_up);
  }

  std::unique_ptr<Testbed> prepare(const std::vector<std::string>& candidates, int launches,
                                   const Deadline& deadline) override {
    require_time_for(launches, candidates.front(), deadline);
    return std::make_unique<MatmulTestbed>(backend_, kernels_, problem_, candidates, Weights::cold, reference_products,
                                           deadline);
  }

 private:
  /// A launch cannot be interrupted, so growing parts of the problem are timed first. Small parts use a device poorly
  /// and overstate the whole: a forecast that fits is believed at once, and one that does not only from a long run.
  void require_time_for(int launches, const std::string& schedule, const Deadline& deadline) {
    const double long_run_seconds = std::min(deadline.seconds_left() / 64, 0.02);
    for (std::int64_t side = 64; part_of(problem_, side) != problem_ && !deadline.passed(); side *= 2) {
      MatmulProblem part = part_of(problem_, side);
      // Shorter pieces of K may not suit the schedule.
      if (!kernels_.refusal(part, schedule).empty()) part.k = problem_.k;
      const double seconds = time_part(part, schedule);
      const double forecast = seconds * products_of(problem_) / products_of(part);
      if (forecast * launches < deadline.seconds_left()) return;
      if (seconds > long_run_seconds) {
        throw NoTime{fmt::format("one launch takes about {:.2g} s, so a search needs a budget of {:.2g} s or more",
                                 forecast, forecast * launches)};
      }
    }
  }

  /// 0 if the schedule fails, which the search will find again and report.
  double time_part(const MatmulProblem& part, const std::string& schedule) try {
    MatmulScratch scratch(backend_, kernels_, part, {&schedule, 1}, Weights::warm);
    scratch.randomise();
    const Stopwatch stopwatch = scratch.stopwatch(kernels_.load(part, schedule), 1);
    // The better of two, so that one stall does not call the search off.
    const double first = stopwatch();
    return std::min(first, stopwatch());
  } catch (const Error&) {
    return 0;
  }

  Context& context_;
  Backend& backend_;
  MatmulKernels& kernels_;
  MatmulProblem problem_;
};

}  // namespace

std::unique_ptr<Subject> matmul_subject(Context& context, const MatmulProblem& problem) {
  return std::make_unique<MatmulSubject>(context, problem);
}

}  // namespace samebit
