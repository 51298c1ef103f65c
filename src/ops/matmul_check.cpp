#include "ops/matmul_check.hpp"

#include <map>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "ops/matmul_testbed.hpp"

namespace samebit {
namespace {

/// About a tenth of a second of the scalar reference.
constexpr std::int64_t reference_products = 1 << 23;

/// Some rows of a problem, moved to other places in a matmul of another M whose remaining rows are NaN.
class MovedRows {
 public:
  MovedRows(const MatmulScratch& scratch, std::int64_t m)
      : backend_(scratch.backend()),
        call_(scratch.call()),
        a_(call_.a.dtype, m, call_.k),
        c_(call_.c ? call_.c->dtype : DType::f32, call_.c ? m : 0, call_.n),
        out_(call_.out.dtype, m, call_.n) {
    sources_.insert({{0, call_.m - 1}, {m - 1, call_.m / 2}, {m / 2, 0}});
    for (const auto& [row, source] : sources_) {
      for (std::int64_t k = 0; k < call_.k; ++k) a_.set(row, k, scratch.a().value(0, source, k));
      if (const auto& c = scratch.c()) {
        for (std::int64_t col = 0; col < call_.n; ++col) c_.set(row, col, c->value(0, source, col));
      }
    }
    call_.batch = 1;
    call_.m = m;
    call_.a = a_.upload(backend_);
    call_.out = out_.upload(backend_);
    if (call_.c) call_.c = c_.upload(backend_);
  }

  [[nodiscard]] MatmulProblem problem() const { return problem_of(call_); }

  std::optional<std::string> fault(const MatmulKernel& kernel, const MatmulJudge& judge) {
    kernel(call_, nullptr, backend_.own_stream());
    out_.download(backend_);
    for (const auto& [row, source] : sources_) {
      for (std::int64_t col = 0; col < call_.n; ++col) {
        const std::uint32_t expected = judge.baseline_bits(0, source, col);
        if (out_.bits(row, col) == expected) continue;
        return fmt::format("out[0, {}, {}] is {:#x}, but {:#x} when its row runs as row {} of {}", source, col,
                           expected, out_.bits(row, col), row, call_.m);
      }
    }
    return std::nullopt;
  }

 private:
  Backend& backend_;
  MatmulCall call_;
  HostMatrix a_, c_, out_;
  std::map<std::int64_t, std::int64_t> sources_;  ///< From a row here to the row of the problem that it holds.
};

void check_batch_sizes(MatmulCheck& check, Context& context, const MatmulScratch& scratch, const MatmulJudge& judge,
                       const Progress& progress) {
  for (std::size_t index = 0; index < other_batch_sizes.size(); ++index) {
    const std::int64_t m = other_batch_sizes.at(index);
    const MatmulCall& call = scratch.call();
    // A very long or very wide problem with few rows would grow out of all proportion.
    const bool too_large =
        m > call.m && static_cast<double>(m * (call.k + 2 * call.n)) * sizeof(float) > MatmulScratch::max_bytes / 8;
    if (m == call.m || too_large) continue;
    if (progress) progress("batch sizes", index, other_batch_sizes.size());
    MovedRows moved(scratch, m);
    const std::string schedule = context.routes().schedule({moved.problem()});
    check.examine(schedule, [&] { return moved.fault(context.kernels().load(moved.problem(), schedule), judge); });
    check.batch_sizes.push_back(m);
  }
}

}  // namespace

MatmulCheck check_matmul(Context& context, const MatmulProblem& problem, const Progress& progress) {
  MatmulCheck check{.schedules = context.routes().schedules(problem)};
  MatmulScratch::require_within_limit(context.backend(), context.kernels(), problem, check.schedules);
  MatmulTestbed testbed(context.backend(), context.kernels(), problem, check.schedules, MatmulScratch::Weights::warm,
                        reference_products, Deadline::never());
  const MatmulJudge& judge = testbed.judge();
  check.outputs = problem.batch * problem.m * problem.n;
  check.reference_outputs = judge.reference_outputs();
  check.examine_schedules([&](const std::string& name) { context.kernels().load(problem, name); }, testbed, progress);
  if (judge.baseline().empty()) return check;
  check.digest = sha256(judge.baseline());
  check_batch_sizes(check, context, testbed.scratch(), judge, progress);
  return check;
}

}  // namespace samebit
