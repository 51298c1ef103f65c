#include "ops/matmul_job.hpp"

#include "ops/context.hpp"
#include "ops/matmul_check.hpp"
#include "ops/matmul_subject.hpp"
#include "ops/matmul_testbed.hpp"

namespace samebit {

template class Routes<MatmulJob>;

MatmulJob::MatmulJob(Context& context, const MatmulProblem& problem) : JobOf(context, context.kernels(), problem) {}

std::unique_ptr<Subject> MatmulJob::subject() const { return matmul_subject(context(), problem()); }

std::optional<Fault> MatmulJob::fault_in_corner(const std::string& schedule) const {
  return samebit::fault_in_corner(context().backend(), kernels(), problem(), schedule);
}

Job::Timer MatmulJob::timer(const std::string& schedule) const {
  Backend& backend = context().backend();
  const std::span schedules(&schedule, 1);
  MatmulScratch::require_within_limit(backend, kernels(), problem(), schedules);
  auto scratch =
      std::make_shared<MatmulScratch>(backend, kernels(), problem(), schedules, MatmulScratch::Weights::cold);
  scratch->randomise();
  return [scratch, kernel = kernels().load(problem(), schedule)](int launches) {
    return scratch->stopwatch(kernel, launches);
  };
}

Check MatmulJob::check(const Progress& progress) const { return check_matmul(context(), problem(), progress); }

}  // namespace samebit
