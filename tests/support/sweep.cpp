#include "support/sweep.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "base/error.hpp"
#include "ops/context.hpp"
#include "ops/matmul_plan.hpp"
#include "schedules/matmul.hpp"
#include "tune/parallel.hpp"

namespace samebit::test {
namespace {

using Names = std::vector<std::string>;

void add_schedules_of_larger_problems(Context& context, const MatmulProblem& problem, Names& names) {
  const MatmulKernels& kernels = context.kernels();
  const Target* target = context.backend().target();
  const bool limits_k = target != nullptr && target->max_loop_tests > 0;
  MatmulProblem larger = problem;
  for (const std::int64_t m : {8192, 1024, 256, 64, 16, 1}) {
    for (const auto& [n, k] : {std::pair{4096, 4096}, {1024, 4096}, {6144, 4096}, {28672, 4096}, {4096, 14336}}) {
      std::tie(larger.m, larger.n, larger.k) = std::tuple(m, n, limits_k ? problem.k : k);
      for (const std::string& name : kernels.schedules(larger)) {
        if (std::ranges::count(names, name) == 0 && kernels.refusal(problem, name).empty()) names.push_back(name);
      }
    }
  }
}

/// The schedules that can run the trial, by family and by whether they use a workspace.
std::map<std::pair<std::string, bool>, Names> families_of(const Trial& trial) {
  Context& context = context_of(trial.device);
  const Tensor a = trial.a.on_host(), out = trial.before.on_host();
  const MatmulOptions options = trial.host_options();
  const MatmulProblem problem = MatmulPlan(a, trial.host_b(), out, options, trial.arithmetic).problem();
  Names names = context.kernels().schedules(problem);
  add_schedules_of_larger_problems(context, problem, names);

  std::map<std::pair<std::string, bool>, Names> families;
  for (const std::string& name : names) {
    const bool spread = context.kernels().workspace_bytes(problem, name) != 0;
    const std::string family(context.backend().target() != nullptr ? gpu_matmul_family(name) : "cpu");
    if (trial.spec.workspace || !spread) families[{family, spread}].push_back(name);
  }
  return families;
}

Names covered_schedules(const Trial& trial, const Coverage& coverage) {
  if (coverage.per_family == 0) return {""};
  Names covered;
  for (const auto& [kind, names] : families_of(trial)) {
    if (!coverage.family.empty() && kind.first != coverage.family) continue;
    const std::size_t count = std::min<std::size_t>(coverage.per_family, names.size());
    for (std::size_t i = 0; i < count; ++i) covered.push_back(names[i * names.size() / count]);
  }
  if (covered.empty()) fail(ErrorKind::internal, "no {} schedule can run it", coverage.family);
  return covered;
}

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body) {
  compile_in_parallel(count, body, {});
}

template <class Check>
std::string failure_of(const Check& check) {
  try {
    return check();
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

SweepResult sweep(const Device& device, const std::vector<Case>& cases, const Coverage& coverage) {
  std::vector<std::unique_ptr<Trial>> trials(cases.size());
  std::vector<Names> schedules(cases.size());
  std::vector<std::string> failures(cases.size());
  parallel_for(cases.size(), [&](std::size_t i) {
    const std::string failure = failure_of([&] {
      trials[i] = std::make_unique<Trial>(device, cases[i]);
      schedules[i] = covered_schedules(*trials[i], coverage);
      return "";
    });
    if (failure.empty()) return;
    failures[i] = fmt::format("{}\n    {}", trials[i] ? trials[i]->text() : fmt::format("case {}", i), failure);
  });

  std::vector<std::pair<std::size_t, std::size_t>> runs;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    for (std::size_t j = 0; j < schedules[i].size(); ++j) runs.emplace_back(i, j);
  }
  failures.resize(cases.size() + runs.size());
  parallel_for(runs.size(), [&](std::size_t run) {
    const Trial& trial = *trials[runs[run].first];
    const std::string& schedule = schedules[runs[run].first][runs[run].second];
    const std::string failure = failure_of([&] {
      const DeviceTrial placed(trial, context_of(device).backend(), schedule);
      placed.run();
      return placed.difference();
    });
    if (failure.empty()) return;
    failures[cases.size() + run] =
        fmt::format("{}: {}\n    {}", schedule.empty() ? "default" : schedule, trial.text(), failure);
  });
  std::erase(failures, "");
  return {.runs = static_cast<int>(runs.size()), .failures = failures};
}

}  // namespace samebit::test
