#include "python/tuning_ladder.hpp"

#include <set>

#include "ops/attention_class.hpp"
#include "ops/attention_job.hpp"
#include "ops/class_text.hpp"
#include "ops/conv_job.hpp"
#include "ops/matmul_job.hpp"
#include "ops/row_job.hpp"
#include "ops/row_plan.hpp"
#include "ops/row_scratch.hpp"

namespace samebit::python {
namespace {

std::vector<MatmulProblem> ladder_of(MatmulProblem problem) {
  // That is a weight's gradient, whose rows are features. Its batch is K, which has no buckets.
  if (problem.a.contiguous == Contiguous::along_column) return {};
  std::vector<MatmulProblem> ladder;
  for (const std::int64_t rows : batch_ladder(problem.m)) {
    problem.m = rows;
    ladder.push_back(problem);
  }
  return ladder;
}

std::vector<RowProblem> ladder_of(const RowProblem& problem) {
  std::vector<RowProblem> ladder;
  for (const std::int64_t rows : batch_ladder(problem.extents[batch_axis(problem.op)]))
    ladder.push_back(with_rows(problem, rows));
  return ladder;
}

std::vector<AttentionProblem> ladder_of(const AttentionProblem& problem) { return attention_ladder(problem); }

std::vector<ConvProblem> ladder_of(const ConvProblem& problem) {
  const auto usual_pieces = [&](std::int64_t images) {
    ConvShape shape = problem.shape;
    shape.images = images;
    return default_k_pieces(problem.direction, shape);
  };
  const bool has_usual_pieces = problem.arithmetic.k_pieces == usual_pieces(problem.shape.images);
  std::vector<ConvProblem> ladder;
  // A weight gradient's pieces grow with the batch, so a bucket holds a class for each of their numbers.
  std::int64_t images = 1;
  for (const std::int64_t top : batch_ladder(problem.shape.images)) {
    while (images <= top) {
      const int pieces = usual_pieces(images);
      if (pieces == usual_pieces(top)) images = top;
      while (images < top && usual_pieces(images + 1) == pieces) ++images;
      ConvProblem& smaller = ladder.emplace_back(problem);
      smaller.shape.images = images++;
      if (has_usual_pieces) smaller.arithmetic.k_pieces = pieces;
    }
  }
  return ladder;
}

template <class OpJob>
void add_ladder(const Job& job, std::vector<std::shared_ptr<const Job>>& jobs) {
  const auto* of_op = dynamic_cast<const OpJob*>(&job);
  if (of_op == nullptr) return;
  std::set<std::string> classes{job.tuning_class()};
  for (const auto& problem : ladder_of(of_op->problem())) {
    auto smaller = std::make_shared<const OpJob>(job.context(), problem);
    if (classes.insert(smaller->tuning_class()).second) jobs.push_back(std::move(smaller));
  }
}

}  // namespace

std::vector<std::shared_ptr<const Job>> smaller_jobs(const Job& job) {
  std::vector<std::shared_ptr<const Job>> jobs;
  add_ladder<MatmulJob>(job, jobs);
  add_ladder<RowJob>(job, jobs);
  add_ladder<AttentionJob>(job, jobs);
  add_ladder<ConvJob>(job, jobs);
  return jobs;
}

}  // namespace samebit::python
