#include "conformance/conv.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "ops/context.hpp"
#include "schedules/conv.hpp"
#include "schedules/matmul_config.hpp"
#include "tune/parallel.hpp"

namespace samebit::test {
namespace {

using Names = std::vector<std::string>;

/// Small shapes are offered few tiles, so those of a larger one that can run the problem come first.
Names after_those_of_a_larger_problem(const Names& own, const ConvProblem& problem, const Target& target) {
  if (target.max_loop_tests > 0) return own;
  ConvProblem larger = problem;
  larger.shape.images *= 256;
  larger.shape.channels *= 4;
  larger.shape.filters *= 4;
  Names names = gpu_conv_schedules(larger, target);
  std::erase_if(names, [&](const std::string& name) {
    return name == own.front() || !gpu_conv_refusal(problem, target, name).empty();
  });
  std::ranges::copy_if(own, std::back_inserter(names),
                       [&](const auto& name) { return !std::ranges::count(names, name); });
  return names;
}

std::string one_with_tma(const Names& names, const Target& target, std::size_t index) {
  Names with_tma = names;
  std::erase_if(with_tma, [](const std::string& name) { return !parse_matmul_config(name).value().has_loader(); });
  if (!with_tma.empty()) return with_tma[mix(index) % with_tma.size()];
  if (target.has(Feature::warpgroup_matrix)) fail(ErrorKind::internal, "no schedule loads it by TMA");
  return names.at(0);
}

Names one_of_each_kind(Names names) {
  std::set<std::pair<std::string, std::string>> seen;
  std::erase_if(names, [&](const std::string& name) {
    const std::size_t before = seen.size();
    std::istringstream parts(name);
    for (std::string part; std::getline(parts, part, '-');)
      seen.emplace(name.substr(0, name.find('-')), part.substr(0, part.find_first_of("0123456789")));
    return seen.size() == before;
  });
  return names;
}

}  // namespace

ConvTest::Cases ConvTest::affordable(const Cases& cases, Schedules schedules) const {
  const std::size_t most = light() ? 3 : (schedules == Schedules::tma ? cases.size() : 12);
  if (on_cpu() || thorough() || cases.size() <= most) return cases;
  // Lists cycle through the three directions, which such a step meets in turn.
  std::size_t step = cases.size() / most + 1;
  while (std::gcd(step, 3 * cases.size()) != 1) ++step;
  Cases chosen;
  for (std::size_t i = 0; i < most; ++i) chosen.push_back(cases[cases.size() - 1 - i * step % cases.size()]);
  return chosen;
}

Names ConvTest::names_of(Schedules schedules, const ConvTrial& trial, std::size_t index) const {
  if (schedules == Schedules::by_default && !on_cpu()) return {""};
  Names names = PlacedConv(trial, backend()).schedules();
  if (on_cpu()) names.emplace_back();
  if (on_cpu() || schedules == Schedules::all) return names;
  const Target& target = *backend().target();
  names = after_those_of_a_larger_problem(names, problem_of(trial.call()), target);
  return schedules == Schedules::tma ? Names{one_with_tma(names, target, index)} : one_of_each_kind(names);
}

void ConvTest::check(const Cases& all_cases, Schedules schedules) const {
  const Cases cases = affordable(all_cases, schedules);
  std::vector<std::optional<ConvTrial>> trials(cases.size());
  std::vector<Names> names(cases.size());
  const auto reporting = [](const ConvTrial& trial, const std::string& schedule, const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      ADD_FAILURE() << trial.text() << ", schedule '" << schedule << "': " << error.what();
    }
  };
  const auto prepare = [&](std::size_t index) {
    ConvTrial& trial = trials[index].emplace(device(), cases[index]);
    trial.compute_expected();
    reporting(trial, "", [&] { names[index] = names_of(schedules, trial, index); });
  };
  compile_in_parallel(cases.size(), prepare, {});

  std::vector<std::pair<const ConvTrial*, std::string>> runs;
  for (std::size_t index = 0; index < cases.size(); ++index) {
    for (const std::string& name : names[index]) runs.emplace_back(&*trials[index], name);
  }
  const auto run = [&](std::size_t index) {
    const ConvTrial& trial = *runs[index].first;
    const std::string& name = runs[index].second;
    reporting(trial, name, [&] {
      const PlacedConv placed(trial, backend(), name);
      placed.run();
      const std::string failure = placed.difference();
      if (!failure.empty()) ADD_FAILURE() << trial.text() << ", schedule '" << name << "': " << failure;
    });
  };
  compile_in_parallel(runs.size(), run, {});
  Names ran;
  for (const auto& [trial, name] : runs) ran.push_back(fmt::format("{}:{}", name_of(trial->spec.direction), name));
  RecordProperty("runs", fmt::to_string(fmt::join(ran, " ")));
  EXPECT_GE(runs.size(), std::max<std::size_t>(cases.size(), 1));
}

std::vector<std::vector<std::uint32_t>> ConvTest::results_on(const Device& device, const Cases& cases) {
  std::vector<std::vector<std::uint32_t>> results(cases.size());
  const auto run = [&](std::size_t index) {
    const ConvTrial trial(device, cases[index]);
    const PlacedConv placed(trial, context_of(device).backend());
    placed.run();
    results[index] = trial.result_in(placed.fetch(result_of(trial.spec.direction)));
  };
  compile_in_parallel(cases.size(), run, {});
  return results;
}

#define RUN_ON(prefix, suite, ...)                                                                      \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, testing::ValuesIn(std::vector<DeviceUnderTest>{__VA_ARGS__}), \
                           testing::PrintToStringParamName())

RUN_ON(, ConvBasics, {"cpu"}, {"cuda:0"}, {"sim:sm_90a"}, {"sim:sm_80"}, {"sim:vulkan"}, lightly("vulkan:0"));
RUN_ON(, Conv, {"cpu"}, {"cuda:0"}, {"sim:sm_90a"}, lightly("sim:sm_80"), lightly("sim:vulkan"));
RUN_ON(, ConvIm2col, {"cpu"}, {"cuda:0"}, {"sim:sm_90a"});
RUN_ON(, ConvCandidates, {"sim:sm_90a"});
RUN_ON(Slow, ConvBasics, {"cuda:0", true}, {"sim:sm_90a", true}, {"vulkan:0"}, {"sim:sm_89"}, {"sim:sm_100a"},
       {"sim:sm_120"}, {"sim:metal"});
RUN_ON(Slow, Conv, {"cuda:0", true}, {"sim:sm_90a", true}, lightly("vulkan:0"), {"sim:sm_80", true}, {"sim:sm_120"},
       {"sim:vulkan", true}, {"sim:metal"});
RUN_ON(Slow, ConvIm2col, {"sim:sm_80"}, {"sim:sm_120"});
RUN_ON(Slow, ConvCandidates, {"cuda:0"}, {"sim:sm_80"}, {"sim:sm_120"}, {"sim:vulkan"}, {"sim:metal"});

}  // namespace samebit::test
