#include "conformance/attention.hpp"

#include <deque>
#include <set>

#include "tune/parallel.hpp"

namespace samebit::test {
namespace {

/// The first of each family, with and without a split.
std::vector<std::string> one_of_each_kind(std::vector<std::string> names) {
  std::set<std::pair<std::string, bool>> kinds;
  std::erase_if(names, [&](const std::string& name) {
    return !kinds.emplace(name.substr(0, name.find('-')), name.find("split") != std::string::npos).second;
  });
  return names;
}

}  // namespace

void AttentionTest::check(const Cases& all_cases, Schedules schedules) const {
  const std::span cases = std::span(all_cases).last(light() ? 1 : all_cases.size());
  if (on_cpu()) schedules = Schedules::all;
  if (thorough()) schedules = schedules == Schedules::by_default ? Schedules::each_kind : Schedules::all;
  struct Prepared {
    AttentionTrial trial;
    NamedTensors expected;
  };
  std::deque<Prepared> prepared;
  std::vector<std::pair<const Prepared*, std::string>> runs;
  for (const AttentionCase& spec : cases) {
    Prepared& each = prepared.emplace_back(Prepared{AttentionTrial(spec)});
    each.expected = each.trial.expected(device());
    std::vector<std::string> names{""};
    if (schedules != Schedules::by_default) names = PlacedAttention(device(), each.trial).schedules();
    if (schedules == Schedules::each_kind) names = one_of_each_kind(names);
    ASSERT_FALSE(names.empty()) << spec.text();
    for (const std::string& name : names) runs.emplace_back(&each, name);
  }
  const auto run = [&](std::size_t index) {
    const auto& [each, name] = runs[index];
    std::string failure;
    try {
      PlacedAttention placed(device(), each->trial, name);
      placed.run();
      failure = placed.difference(each->expected);
    } catch (const Error& error) {
      failure = error.what();
    }
    if (!failure.empty()) ADD_FAILURE() << each->trial.spec().text() << ", schedule '" << name << "': " << failure;
  };
  compile_in_parallel(runs.size(), run, {});
}

std::vector<QueryBits> AttentionTest::results_of(const Cases& cases) const {
  std::vector<QueryBits> results(cases.size());
  const auto run = [&](std::size_t index) {
    const AttentionTrial trial(cases[index]);
    PlacedAttention placed(device(), trial);
    placed.run();
    results[index] = placed.bits();
  };
  compile_in_parallel(cases.size(), run, {});
  return results;
}

INSTANTIATE_TEST_SUITE_P(, AttentionFaults,
                         testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"cuda:0"},
                                         DeviceUnderTest{"sim:sm_90a"}, lightly("vulkan:0")),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, AttentionFaults,
                         testing::Values(DeviceUnderTest{"vulkan:0"}, DeviceUnderTest{"sim:sm_80"},
                                         DeviceUnderTest{"sim:sm_120"}, DeviceUnderTest{"sim:vulkan"},
                                         DeviceUnderTest{"sim:metal"}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Attention,
                         testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"cuda:0"}, lightly("sim:sm_90a")),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, Attention,
                         testing::Values(DeviceUnderTest{"cuda:0", true}, DeviceUnderTest{"sim:sm_90a", true},
                                         DeviceUnderTest{"vulkan:0"}, DeviceUnderTest{"sim:sm_80"},
                                         lightly("sim:sm_120"), DeviceUnderTest{"sim:vulkan"},
                                         DeviceUnderTest{"sim:metal"}),
                         testing::PrintToStringParamName());

}  // namespace samebit::test
