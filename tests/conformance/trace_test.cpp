// With SAMEBIT_TRACE_LEVEL=tensors and SAMEBIT_TRACE on an H100, this test recorded tests/data/h100.trace.
#include <set>

#include "conformance/conformance.hpp"
#include "trace/traced.hpp"

namespace samebit::test {
namespace {

std::vector<Case> cases_to_record() {
  const Case small{.m = 9, .n = 24, .k = 40};
  Case fused = small.of(DType::f16), strided = small.of(DType::f32), rounded = small.of(DType::f32), special = small;
  fused.batch = {2};
  fused.bias = Placement{DType::f32};
  fused.in_place = true;
  fused.alpha = 0.3F;
  fused.beta = -1.5F;
  fused.values = Values::wide;
  strided.a = {DType::f32, true, -2, 3};
  strided.out.gap = 5;
  strided.values = Values::cancelling;
  rounded.compute = Compute::tf32;
  rounded.values = Values::ties;
  special.values = Values::special;
  return {fused,
          strided,
          {.m = 4, .n = 16, .k = 512, .k_pieces = 4, .workspace = true},
          {.m = 3, .n = 8, .k = 0, .bias = Placement{}},
          rounded,
          special,
          {.m = 40, .n = 40, .k = 136, .out = {DType::f32}}};
}

/// The first schedule of each family, and of those that split K.
std::vector<std::string> some_schedules(const Device& device, const DeviceTrial& placed) {
  std::set<std::pair<std::string, bool>> seen;
  std::vector<std::string> names = matmul_schedules(device, placed.a, placed.operand(), placed.out, placed.options);
  std::erase_if(names, [&](const std::string& name) {
    return !seen.emplace(name.substr(0, name.find('-')), name.ends_with("-split")).second;
  });
  return names;
}

TEST_P(Matmul, ARecordedRunReplaysOnTheCpuAndOnItsDevice) {
  std::vector<Case> cases = cases_to_record();
  if (light() || on_shim()) cases.resize(2);
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "trace";
  std::int64_t calls = 0;
  Recorder recorder(path, {TraceLevel::tensors});
  for (const Case& spec : cases) {
    const Trial trial(device(), spec);
    std::vector<std::string> schedules = some_schedules(device(), DeviceTrial(trial, backend()));
    if (!on_gpu()) schedules.resize(1);
    for (const std::string& schedule : schedules) {
      const DeviceTrial placed(trial, backend(), schedule);
      placed.run();
      EXPECT_EQ(placed.difference(), "") << schedule << ", " << trial.text();
      ++calls;
    }
  }
  recorder.finish();
  for (const ReplayReport& report : {replay(path), replay(path, device().name().c_str(), {.rows = on_gpu() ? 0 : 2})}) {
    EXPECT_EQ(report.replayed, calls);
    EXPECT_FALSE(report.mismatch) << "call " << report.mismatch->call.index;
  }
}

}  // namespace
}  // namespace samebit::test
