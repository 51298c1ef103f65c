#include <algorithm>
#include <cstring>
#include <set>

#include "conformance/conformance.hpp"
#include "support/row_trial.hpp"
#include "trace/traced.hpp"

namespace samebit::test {
namespace {

using enum RowLayout;
using Op = RowOp;
using Slot = RowSlot;
using Setting = RowSetting;
using Cases = std::vector<RowCase>;

constexpr DType f32 = DType::f32, f16 = DType::f16, i64 = DType::i64;

const std::vector fused{Slot::weight, Slot::residual, Slot::residual_out};
const std::vector keyed{Slot::seeds, Slot::positions};

/// The first schedule of each family, and the first in which a thread holds one group.
std::vector<std::string> one_of_each_family(std::vector<std::string> names) {
  std::set<std::pair<std::string, bool>> families;
  std::erase_if(names, [&](const std::string& name) {
    return !families.emplace(name.substr(0, name.find('-')), name.starts_with("held") && name.ends_with("-v1")).second;
  });
  return names;
}

/// Every op once. The special values take nine rows.
Cases each_op(const RowCase& base) {
  const auto as = [&](Op op, const std::vector<Slot>& with = {}, const decltype(RowCase::settings)& settings = {}) {
    RowCase spec = base;
    spec.op = op;
    spec.with = with;
    spec.settings = settings;
    return spec;
  };
  return {as(Op::layer_norm, {Slot::weight, Slot::bias}, {{Setting::eps, 0.25}}),
          as(Op::softmax),
          as(Op::log_softmax),
          as(Op::log_prob),
          as(Op::sum),
          as(Op::mean),
          as(Op::silu_mul),
          as(Op::gelu),
          as(Op::pointwise, {Slot::factor}, {{Setting::function, static_cast<int>(Function::silu_slope)}}),
          as(Op::rope_tables, {}, {{Setting::base, 500000}}),
          as(Op::sample, keyed, {{Setting::temperature, 0.75}, {Setting::top_k, 20}, {Setting::top_p, 0.875}}),
          as(Op::rope, {Slot::positions}),
          as(Op::rms_norm, fused, {{Setting::eps, 0x1p-20}})};
}

}  // namespace

void RowOps::check(const std::vector<RowCase>& cases, bool each_family) const {
  // Each case is a kernel of its own, and lists put their hardest last.
  const std::size_t count = light() ? 1 : cases.size();
  for (const RowCase& spec : std::span(cases).last(count)) {
    const RowTrial trial(spec);
    const std::vector<std::byte> expected = trial.expected();
    std::vector<std::string> schedules{""};
    if (on_cpu() || thorough()) {
      append(schedules, trial.schedules(device()));
    } else if (each_family && !light()) {
      schedules = one_of_each_family(trial.schedules(device()));
    }
    for (const std::string& name : schedules)
      EXPECT_EQ(trial.difference(trial.run(device(), name), expected), "") << name;
  }
}

namespace {

TEST_P(RowOps, EveryOpGivesTheReferencesBits) {
  check(each_op({.rows = {3}}));
  check(each_op({.rows = {9}, .special = true}));
  if (!on_software_vulkan() && !on_shim()) check(each_op({.rows = {9}, .n = 1100, .dtype = f32, .special = true}));
}

TEST_P(RowOps, OptionalTensorsAndSettingsTakeEffect) {
  check({{.op = Op::rms_norm, .dtype = f16, .types = {{Slot::out, f32}}},
         {.op = Op::layer_norm, .dtype = f16, .with = {Slot::bias}, .types = {{Slot::bias, f32}}},
         {.op = Op::gelu, .rows = {9}, .dtype = f16, .settings = {{Setting::tanh, 1}}, .special = true},
         {.op = Op::rope,
          .rows = {2, 4},
          .settings = {{Setting::interleaved, 1}},
          .types = {{Slot::cos, f32}, {Slot::sin, f32}},
          .pairs = 16},
         {.op = Op::pointwise,
          .dtype = f32,
          .with = {Slot::factor},
          .types = {{Slot::factor, f16}, {Slot::out, DType::bf16}}},
         {.op = Op::rope_tables, .dtype = f32, .with = {Slot::frequencies}},
         {.op = Op::sample, .rows = {9}, .settings = {{Setting::temperature, 0}}, .special = true},
         {.op = Op::sample,
          .rows = {12},
          .with = {Slot::seeds, Slot::positions, Slot::temperatures, Slot::top_ks, Slot::top_ps},
          .types = {{Slot::seeds, i64}, {Slot::positions, i64}, {Slot::out, i64}, {Slot::top_ps, f32}}},
         {.op = Op::log_prob, .rows = {9}, .types = {{Slot::tokens, i64}, {Slot::out, f32}}, .special = true}});
}

// An f32 result shows every bit. The slow run and the CPU add the narrow types, and the other choice of a factor.
TEST_P(RowOps, EveryFunctionGivesTheReferencesBits) {
  for (int function = 0; function < function_count; ++function) {
    SCOPED_TRACE(name_of(static_cast<Function>(function)));
    const auto with_factor_if = [](bool wanted) { return wanted ? std::vector{Slot::factor} : std::vector<Slot>{}; };
    RowCase spec{.op = Op::pointwise,
                 .rows = {9},
                 .n = emulates_a_gpu() ? 128 : 8192,
                 .dtype = f32,
                 .with = with_factor_if(function % 2 == 0),
                 .settings = {{Setting::function, function}},
                 .special = true,
                 .any_bits = true};
    check({spec});
    if (!on_cpu() && !thorough()) continue;
    spec.with = with_factor_if(function % 2 == 1);
    spec.types = {{Slot::x, DType::bf16}, {Slot::out, f16}};
    check({spec});
  }
}

TEST_P(RowOps, AnyRankAndStridesGiveTheSameBits) {
  if (on_cpu() || (on_simulator() && !on_shim())) {
    for (const RowLayout layout : {gapped, reversed, by_column})
      check(each_op({.rows = {4}, .n = 38, .layout = layout}));
  }
  check({{.op = Op::softmax, .rows = {}},
         {.op = Op::sum, .rows = {2, 1, 3, 2}, .n = 37, .layout = by_column},
         {.op = Op::silu_mul, .rows = {2, 3}, .n = 37, .layout = gapped, .broadcast = true},
         {.op = Op::rope,
          .rows = {3, 2},
          .n = 14,
          .with = {Slot::positions},
          .pairs = 5,
          .layout = gapped,
          .broadcast = true},
         {.rows = {2, 3}, .n = 37, .with = fused, .layout = reversed}});
}

TEST_P(RowOps, AnOutputMayBeItsInput) {
  Cases cases = each_op({.in_place = true});
  std::erase_if(cases, [](const RowCase& spec) {
    return info_of(spec.op).tensors.back().axes.size() == 1 || spec.op == Op::rope_tables;
  });
  check(cases);
}

TEST_P(RowOps, EveryFamilyOfSchedulesAgreesAroundAChunk) {
  for (const std::int64_t n : {1, 1023, 1025, 2051}) {
    if (!on_cpu() && !on_gpu() && n != 2051) continue;
    check({{.op = Op::log_softmax, .rows = {2}, .n = n, .dtype = f32},
           {.rows = {2}, .n = n, .dtype = f32, .with = fused, .in_place = true}},
          /*each_family=*/true);
  }
}

TEST_P(RowOps, EmptyTensorsNeedNoMemory) {
  const Tensor none(nullptr, f32, {2, 0, 8}), short_rows(nullptr, f32, {3, 0});
  EXPECT_NO_THROW(softmax(device(), none, none));
  EXPECT_NO_THROW(gelu(device(), short_rows, short_rows));
  check({{.op = Op::mean, .n = 0}, {.op = Op::sum, .n = 0}});
}

TEST_P(RowOps, ARowOfAVocabularyWorks) {
  const std::string_view suite = testing::UnitTest::GetInstance()->current_test_suite()->name();
  if (emulates_a_gpu() && !suite.starts_with("Slow")) GTEST_SKIP() << "it is in the slow run";
  const RowCase longest{.op = Op::log_softmax, .rows = {1}, .n = 262144};
  RowCase drawn = longest;
  drawn.op = Op::sample;
  drawn.with = keyed;
  drawn.settings = {{Setting::top_p, 0.5}};
  for (const RowCase& spec : {drawn, longest}) {
    const RowTrial trial(spec);
    const std::vector<std::byte> expected = trial.expected();
    for (const std::string& name : one_of_each_family(trial.schedules(device()))) {
      EXPECT_EQ(trial.difference(trial.run(device(), name), expected), "") << name;
    }
  }
}

// A reported fault touched 2% of the rows.
TEST_P(RowOps, RmsNormIsTheSameInOneCallAndInChunks) {
  const bool is_full = on_cpu() || on_gpu();
  const std::int64_t rows = is_full ? 4096 : 9, n = is_full ? 4096 : 72;
  const RowTrial trial({.rows = {rows}, .n = n, .with = fused});
  const std::vector<std::byte> whole = trial.run(device());
  if (!is_full || thorough()) {
    EXPECT_EQ(trial.difference(whole, trial.expected()), "");
  }
  ASSERT_TRUE(whole != trial.memory());
  Memory memory(device(), whole.size());
  std::vector<std::byte> found(whole.size());
  const OwnedRowArguments all = trial.at(memory.data());
  for (const std::int64_t chunk : is_full ? std::vector{1, 255, 256, 257} : std::vector{1, 4}) {
    memory.upload(trial.memory());
    for (std::int64_t first = 0; first < rows; first += chunk) {
      OwnedRowArguments part = all;
      for (const Slot slot : {Slot::x, Slot::residual, Slot::out, Slot::residual_out}) {
        const auto* data = static_cast<const std::byte*>(all.tensors[slot]->data());
        part.tensors[slot] = Tensor(data + 2 * first * n, DType::bf16, {std::min(chunk, rows - first), n});
      }
      call_publicly(device(), part);
    }
    memory.download(found);
    EXPECT_EQ(trial.difference(found, whole), "") << "in chunks of " << chunk;
  }
}

TEST_P(RowOps, ARecordedRunReplaysOnTheCpu) {
  Cases cases = each_op({.rows = {3}});
  if (light()) cases.erase(cases.begin(), cases.end() - 1);
  const TemporaryFolder folder;
  Recorder recorder(folder.path() / "trace", {TraceLevel::tensors});
  for (const RowCase& spec : cases) std::ignore = RowTrial(spec).run(device());
  recorder.finish();
  for (const std::int64_t rows : {0, 2}) {
    const ReplayReport report = replay(folder.path() / "trace", "cpu", {.rows = rows});
    EXPECT_EQ(report.replayed, std::ssize(cases));
    EXPECT_EQ((report.compared_elements < report.elements), (rows > 0));
    EXPECT_FALSE(report.mismatch) << report.mismatch->call.text();
  }
}

INSTANTIATE_TEST_SUITE_P(, RowOps,
                         testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"sim:sm_90a"},
                                         DeviceUnderTest{"cuda:0"}, lightly("vulkan:0"), DeviceUnderTest{"sim:sm_80"},
                                         DeviceUnderTest{"sim:vulkan"}, DeviceUnderTest{"sim:metal"}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, RowOps,
                         testing::Values(DeviceUnderTest{"cpu", true}, DeviceUnderTest{"sim:sm_90a", true},
                                         DeviceUnderTest{"vulkan:0"}, DeviceUnderTest{"sim:sm_120"},
                                         DeviceUnderTest{"sim:vulkan", true}, DeviceUnderTest{"sim:metal", true}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace samebit::test
