#include "conformance/conv.hpp"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "ops/context.hpp"
#include "samebit/error.hpp"
#include "schedules/conv.hpp"
#include "tune/parallel.hpp"

namespace samebit::test {
namespace {

using Names = std::vector<std::string>;

bool is_wgmma(const std::string& name) { return name.starts_with("wgmma"); }

/// Small shapes are offered few tiles.
void add_schedules_of_a_larger_problem(const ConvProblem& problem, const Target& target, Names& names) {
  if (target.max_loop_tests > 0) return;
  ConvProblem larger = problem;
  larger.shape.images *= 64;
  larger.shape.channels *= 4;
  larger.shape.filters *= 4;
  for (const std::string& name : gpu_conv_schedules(larger, target)) {
    if (std::ranges::count(names, name) == 0 && gpu_conv_refusal(problem, target, name).empty()) names.push_back(name);
  }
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

ConvTest::Cases ConvTest::affordable(const Cases& cases) const {
  const std::size_t most = on_gpu() ? 16 : (light() ? 3 : 6);
  if (on_cpu() || thorough() || cases.size() <= most) return cases;
  // Lists cycle through the three directions, which such a step meets in turn.
  std::size_t step = cases.size() / most + 1;
  while (std::gcd(step, 3 * cases.size()) != 1) ++step;
  Cases chosen;
  for (std::size_t i = 0; i < most; ++i) chosen.push_back(cases[cases.size() - 1 - i * step % cases.size()]);
  return chosen;
}

Names ConvTest::names_of(Schedules schedules, const ConvTrial& trial) const {
  if (schedules == Schedules::by_default && !on_cpu()) return {""};
  Names names = PlacedConv(trial, backend()).schedules();
  if (on_cpu()) names.emplace_back();
  if (on_cpu() || schedules == Schedules::all) return names;
  add_schedules_of_a_larger_problem(problem_of(trial.call()), *backend().target(), names);
  if (schedules == Schedules::each_kind) return one_of_each_kind(names);
  const auto wgmma = std::ranges::find_if(names, is_wgmma);
  return {wgmma != names.end() ? *wgmma : names.at(0)};
}

std::set<ConvDirection> ConvTest::check(const Cases& all_cases, Schedules schedules) const {
  const Cases cases = affordable(all_cases);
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
    reporting(trial, "", [&] { names[index] = names_of(schedules, trial); });
  };
  compile_in_parallel(cases.size(), prepare, {});

  std::vector<std::pair<const ConvTrial*, std::string>> runs;
  std::set<ConvDirection> with_wgmma;
  for (std::size_t index = 0; index < cases.size(); ++index) {
    for (const std::string& name : names[index]) runs.emplace_back(&*trials[index], name);
    if (std::ranges::any_of(names[index], is_wgmma)) with_wgmma.insert(cases[index].direction);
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
  RecordProperty("runs", static_cast<int>(runs.size()));
  EXPECT_GE(runs.size(), std::max<std::size_t>(cases.size(), 1));
  return with_wgmma;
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

INSTANTIATE_TEST_SUITE_P(, ConvBasics,
                         testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"cuda:0"},
                                         DeviceUnderTest{"sim:sm_90a"}, lightly("sim:sm_80"), lightly("sim:vulkan"),
                                         lightly("vulkan:0")),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, ConvBasics,
                         testing::Values(DeviceUnderTest{"cuda:0", true}, DeviceUnderTest{"sim:sm_90a", true},
                                         DeviceUnderTest{"vulkan:0"}, lightly("sim:sm_89"), lightly("sim:sm_100a"),
                                         lightly("sim:sm_120"), lightly("sim:metal")),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Conv,
                         testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"cuda:0"},
                                         DeviceUnderTest{"sim:sm_90a"}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, Conv,
                         testing::Values(DeviceUnderTest{"cuda:0", true}, DeviceUnderTest{"sim:sm_90a", true},
                                         lightly("vulkan:0"), lightly("sim:sm_80"), lightly("sim:sm_120"),
                                         lightly("sim:vulkan")),
                         testing::PrintToStringParamName());

}  // namespace samebit::test
