#include "conformance/conformance.hpp"

#include <algorithm>

#include "ops/arithmetic.hpp"
#include "ops/context.hpp"
#include "samebit/error.hpp"

namespace samebit::test {
namespace {

/// From the last backwards, since lists put their hardest cases last. An odd step visits both of two that alternate.
std::vector<Case> a_few_of(const std::vector<Case>& cases) {
  constexpr std::size_t few = 2;
  const std::size_t step = cases.size() / few | 1;
  std::vector<Case> chosen;
  for (std::size_t back = 0; back < cases.size() && chosen.size() < few; back += step)
    chosen.push_back(cases[cases.size() - 1 - back]);
  return chosen;
}

}  // namespace

void PrintTo(const DeviceUnderTest& device, std::ostream* stream) {
  std::string name = device.name;
  std::ranges::replace(name, ':', '_');
  *stream << name;
}

void DeviceTest::SetUp() {
  if (GetParam().name.starts_with("vulkan:")) {
    if (const std::string absence = vulkan_absence(); !absence.empty()) GTEST_SKIP() << absence;
  }
  try {
    device_.emplace(GetParam().name);
  } catch (const Error& error) {
    if (!GetParam().name.starts_with("cuda:") || error.kind() != ErrorKind::unsupported) throw;
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
}

Backend& DeviceTest::backend() const { return context_of(device()).backend(); }

bool DeviceTest::on_software_vulkan() const {
  const auto* vulkan = dynamic_cast<const VulkanBackend*>(&backend());
  return vulkan != nullptr && vulkan->is_software();
}

bool DeviceTest::offers(Contract contract, Format operands) const {
  const Target* target = backend().target();
  if (!uses_matrix_unit(contract) || target == nullptr) return true;
  return with_flushing(contract, false) == target->matrix_contract && target->has_matrix_unit_for(operands);
}

void DeviceTest::check(const std::vector<Case>& all_cases, const Coverage& coverage) const {
  std::vector<Case> cases = all_cases;
  std::erase_if(cases, [&](const Case& each) {
    const ArithmeticRequest request{each.a.dtype, each.weights ? each.a.dtype : each.b.dtype, each.contract,
                                    each.compute};
    if (each.contract.empty()) return false;
    const Arithmetic arithmetic = resolve_arithmetic(context_of(Device("cpu")), request);
    return !offers(arithmetic.contract, arithmetic.operands);
  });
  if (light()) cases = a_few_of(cases);
  const SweepResult result = sweep(device(), cases, coverage);
  RecordProperty("runs", result.runs);
  if (result.failures.empty()) {
    EXPECT_GE(result.runs, std::max<int>(cases.size(), 1));
    return;
  }
  constexpr std::size_t most_shown = 12;
  const std::size_t shown = std::min(result.failures.size(), most_shown);
  std::string report;
  for (std::size_t i = 0; i < shown; ++i) report += "\n  " + result.failures[i * result.failures.size() / shown];
  ADD_FAILURE() << result.failures.size() << " failures in " << result.runs << " runs on " << device().name()
                << (shown < result.failures.size() ? "; a spread of them:" : ":") << report;
}

std::vector<std::string> Matmul::contracts() const {
  if (on_cpu()) return {"mma-hopper", "mma-ampere", "fma"};
  const Target& target = *backend().target();
  const auto named = [&](Contract contract) {
    return std::string(name_of(with_flushing(contract, target.flushes_by_default())));
  };
  if (target.matrix_contract == Contract::fma) return {named(Contract::fma)};
  return {named(target.matrix_contract), named(Contract::fma)};
}

std::vector<Case> Matmul::in_both_units(const Case& base) const {
  Case matrix = base.of(DType::bf16);
  matrix.contract = contracts().front();
  if (!offers(parse_contract(matrix.contract), Format::bf16)) matrix = matrix.of(DType::f16);
  return {matrix, base.of(DType::f32)};
}

void Matmul::check(const std::vector<Case>& cases) const { check(cases, {.per_family = thorough() ? 3 : 1}); }

// A GPU runs everything at full size in the quick run.
INSTANTIATE_TEST_SUITE_P(, Matmul,
                         ::testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"sim:sm_90a"},
                                           DeviceUnderTest{"sim:sm_80"}, DeviceUnderTest{"cuda:0"}, lightly("vulkan:0"),
                                           lightly("sim:sm_89"), lightly("sim:sm_100a"), lightly("sim:sm_120"),
                                           lightly("sim:vulkan"), lightly("sim:metal")),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, Matmul,
                         ::testing::Values(DeviceUnderTest{"cpu", true}, DeviceUnderTest{"sim:sm_90a", true},
                                           DeviceUnderTest{"sim:sm_80", true}, DeviceUnderTest{"vulkan:0"},
                                           DeviceUnderTest{"sim:sm_120"}, DeviceUnderTest{"sim:vulkan"},
                                           DeviceUnderTest{"sim:metal"}),
                         ::testing::PrintToStringParamName());

}  // namespace samebit::test
