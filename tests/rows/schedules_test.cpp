#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "backends/cuda/cuda_backend.hpp"
#include "backends/sim/sim_backend.hpp"
#include "compiler/verify/verify.hpp"
#include "device/executable.hpp"
#include "rows/row_case.hpp"
#include "samebit/error.hpp"
#include "schedules/row_config.hpp"
#include "schedules/row_ops.hpp"
#include "schedules/row_sums.hpp"

namespace samebit::test {
namespace {

using enum RowOp;
using testing::HasSubstr;

constexpr std::array all_row_values{RowValues::ordinary, RowValues::wide, RowValues::coarse, RowValues::special};
constexpr std::array summing_ops{rms_norm, layer_norm, softmax, log_softmax, log_prob, sum, mean};

const Target& hopper() { return find_target("sm_90a"); }

Target without_shuffles() {
  Target target = find_target("vulkan");
  target.subgroup_size = 8;
  return target;
}

/// With the first `most` candidates of each family, and as many thin ones.
void expect_reference_bits(Backend& device, RowRecipe recipe, int most,
                           std::span<const RowValues> kinds = all_row_values) {
  const RowProblem problem = problem_of(RowCase(recipe).call);
  std::map<std::pair<RowFamily, bool>, int> tried;
  for (const std::string& schedule : gpu_row_schedules(problem, *device.target())) {
    const RowConfig config = parse_row_config(schedule).value();
    if (++tried[{config.family, config.is_thin()}] > most) continue;
    const Verified verified = compile_gpu_row_op(problem, *device.target(), schedule);
    const auto kernels = device.load(verified, device.compiles() ? device.compile(verified, {}) : "");
    for (const RowValues values : kinds) {
      recipe.values = values;
      const RowCase trial(recipe);
      EXPECT_EQ(trial.difference(trial.by_schedule(device, *kernels, gpu_row_workspace_bytes(problem, schedule)),
                                 trial.by_reference()),
                "")
          << fmt::format("{} {} {}x{} {}, values {}, on {}", info_of(recipe.op).name, name_of(recipe.dtype),
                         recipe.rows, recipe.cols, schedule, static_cast<int>(values), device.info().name);
    }
  }
}

void expect_sums(Backend& device, int most) {
  for (const RowOp op : summing_ops) {
    const bool writes_rows = op < log_prob;
    for (const RowRecipe& recipe : std::vector<RowRecipe>{
             {.op = op, .rows = 7, .cols = 1, .dtype = DType::f32},
             {.op = op, .rows = 6, .cols = 27, .dtype = DType::f32},
             {.op = op, .rows = 6, .cols = 1203, .dtype = DType::f32},
             {.op = op, .rows = 19, .cols = 40, .with_optional = false, .in_place = writes_rows},
             {.op = op, .rows = 6, .cols = 517, .dtype = DType::f16, .step = -2, .gap = 3},
             {.op = op,
             .rows = 6,
             .cols = 2050,
             .types = {{RowSlot::out, DType::f32}, {RowSlot::weight, DType::f16}, {RowSlot::tokens, DType::i64}}},
             {.op = op, .rows = 6, .cols = 3080, .dtype = DType::f32, .gap = 4, .in_place = writes_rows}}) {
      expect_reference_bits(device, recipe, most);
    }
  }
}

void expect_long_sums(Backend& device, int most, std::int64_t cols) {
  for (const RowOp op : summing_ops) {
    expect_reference_bits(device, {.op = op, .rows = 1, .cols = cols, .types = {{RowSlot::out, DType::f32}}}, most,
                          std::array{RowValues::ordinary});
  }
}

void expect_maps(Backend& device, int most) {
  for (const double flag : {0, 1}) {
    const std::map<RowSetting, double> settings{{RowSetting::tanh, flag}, {RowSetting::interleaved, flag}};
    const std::map<RowSlot, DType> wide{
        {RowSlot::cos, DType::f32}, {RowSlot::sin, DType::f32}, {RowSlot::positions, DType::i64}};
    for (const RowRecipe& recipe : std::vector<RowRecipe>{
             {.op = gelu, .rows = 6, .cols = 1100, .dtype = DType::f32, .settings = settings, .in_place = true},
             {.op = gelu, .rows = 9, .cols = 3, .settings = settings, .step = 3},
             {.op = pointwise, .rows = 6, .cols = 264, .with_optional = flag == 0, .types = {{RowSlot::x, DType::f32}}},
             {.op = silu_mul, .rows = 6, .cols = 264, .dtype = flag == 0 ? DType::bf16 : DType::f16, .gap = 8},
             {.op = rope,
             .rows = 6,
             .cols = 128,
             .heads = 3,
             .table_rows = 9,
             .pairs = 64,
             .types = wide,
             .settings = settings,
             .in_place = true},
             {.op = rope,
             .rows = 6,
             .cols = 80,
             .heads = 17,
             .table_rows = 6,
             .pairs = 12,
             .with_optional = false,
             .settings = settings},
             {.op = rope,
             .rows = 12,
             .cols = 23,
             .table_rows = 3,
             .pairs = 9,
             .dtype = DType::f32,
             .settings = settings,
             .step = -1},
             {.op = rope_tables, .table_rows = 70, .pairs = 20, .dtype = DType::f32, .with_optional = flag != 0}}) {
      expect_reference_bits(device, recipe, most);
    }
  }
}

void expect_samples(Backend& device, int most) {
  const std::map<RowSlot, DType> wide{{RowSlot::seeds, DType::i64},
                                      {RowSlot::positions, DType::i64},
                                      {RowSlot::top_ks, DType::i64},
                                      {RowSlot::out, DType::i64}};
  for (const RowRecipe& recipe : std::vector<RowRecipe>{
           {.op = sample, .rows = 24, .cols = 77, .dtype = DType::f32, .types = wide},
           {.op = sample, .rows = 12, .cols = 1096},
           {.op = sample, .rows = 6, .cols = 2500, .with_optional = false, .settings = {{RowSetting::temperature, 0}}},
           {.op = sample, .rows = 6, .cols = 1, .with_optional = false},
           {.op = sample,
           .rows = 6,
           .cols = 300,
           .dtype = DType::f16,
           .with_optional = false,
           .settings = {{RowSetting::top_k, 40}, {RowSetting::top_p, 0.8}},
           .step = 2}}) {
    expect_reference_bits(device, recipe, most);
  }
}

void expect_all(Backend& device, int most) {
  expect_sums(device, most);
  expect_long_sums(device, most, 33800);
  expect_maps(device, most);
  expect_samples(device, most);
}

TEST(RowSchedules, SumsEqualTheReference) { expect_sums(*open_simulator(hopper()), 1); }
TEST(RowSchedules, LongSumsEqualTheReference) { expect_long_sums(*open_simulator(hopper()), 1, 33800); }
TEST(RowSchedules, MapsEqualTheReference) { expect_maps(*open_simulator(hopper()), 8); }
TEST(RowSchedules, SamplesEqualTheReference) { expect_samples(*open_simulator(hopper()), 1); }

TEST(RowSchedules, NeedNoShuffles) {
  const auto device = open_simulator(without_shuffles());
  for (const std::int64_t cols : {24, 2056, 16392}) {
    expect_reference_bits(*device, {.op = log_softmax, .rows = 2, .cols = cols, .dtype = DType::f32}, 1,
                          std::array{RowValues::ordinary});
  }
  expect_reference_bits(*device, {.op = sample, .rows = 4, .cols = 1032}, 1, std::array{RowValues::ordinary});
}

TEST(RowSchedules, AVocabularyIsSampledWithinTheLeastSharedMemory) {
  Target target = without_shuffles();
  target.shared_bytes = 16 << 10;
  const RowProblem problem = problem_of(RowCase({.op = sample, .rows = 1, .cols = 262144}).call);
  EXPECT_NO_THROW(compile_gpu_row_op(problem, target, default_gpu_row_schedule(problem, target)));
}

TEST(RowSchedules, AnEmptyRowHasATotal) {
  for (const RowOp op : {sum, mean, log_prob})
    expect_reference_bits(*open_simulator(hopper()), {.op = op, .rows = 2, .cols = 0}, 1);
}

TEST(SlowRowSchedules, EveryCandidateEqualsTheReference) {
  for (const Target& target : {hopper(), without_shuffles()}) expect_all(*open_simulator(target), 99);
  expect_long_sums(*open_simulator(hopper()), 1, 140001);
}

TEST(SlowRowSchedules, EveryFamilyEqualsTheReferenceOnAGpu) {
  std::unique_ptr<Backend> device;
  try {
    device = open_cuda(0);
  } catch (const Error& error) {
    GTEST_SKIP() << "needs a CUDA GPU: " << error.what();
  }
  expect_all(*device, 1);
  expect_reference_bits(*device, {.op = sample, .rows = 24, .cols = 128256}, 1);
}

TEST(RowSchedules, TheDefaultsOfAllWidthsAreFew) {
  RowProblem problem = problem_of(RowCase({.op = rms_norm, .cols = 8}).call);
  std::set<std::string> names;
  for (const Target& target : all_targets()) {
    for (std::int64_t cols = 8; cols <= max_extent; cols += round_up<std::int64_t>(cols / 50 + 1, 8)) {
      problem.extents[RowAxis::cols] = cols;
      const std::string name = default_gpu_row_schedule(problem, target);
      EXPECT_EQ(gpu_row_workspace_bytes(problem, name), 0);
      names.insert(name);
    }
  }
  EXPECT_LE(names.size(), 32);
}

TEST(RowSchedules, RefusalsNameTheCause) {
  const RowProblem problem = problem_of(RowCase({.op = layer_norm, .cols = 4096, .dtype = DType::f32}).call);
  const auto refusal = [&](std::string_view name) { return gpu_row_refusal(problem, hopper(), name); };
  EXPECT_EQ(refusal("held-t160-r3-v4"), "");
  EXPECT_THAT(refusal("held-t64-r1-v4"), HasSubstr("holds 2048 elements"));
  EXPECT_THAT(refusal("held-t1024-r2-v4"), HasSubstr("2048 threads"));
  EXPECT_THAT(refusal("loop-t1024"), HasSubstr("registers"));
  EXPECT_THAT(refusal("map-t128-r1-v1"), HasSubstr("sums along"));
  for (const char* name : {"", "held", "held-t128", "held-t0128-r1-v4", "loop-t128-r1-v4", "loop-t-32",
                           "held-t48-r2-v4", "held-t64-r1-v1", "loop-t99999"}) {
    EXPECT_THAT(refusal(name), HasSubstr("not the name")) << name;
  }
  EXPECT_THROW(compile_gpu_row_op(problem, hopper(), "held-t64-r1-v4"), Error);
}

TEST(RowSchedules, ADriverThatCutsLoopsShortGetsNoLongOnes) {
  Target target = without_shuffles();
  target.set(Feature::flushing_reals, false);
  target.max_loop_tests = 65535;
  RowProblem problem = problem_of(RowCase({.op = log_softmax, .cols = 8}).call);
  problem.extents[RowAxis::cols] = 262144;
  EXPECT_EQ(gpu_row_refusal(problem, target, "loop-t1024"), "");
  problem.extents[RowAxis::cols] = 1 << 26;
  EXPECT_THAT(gpu_row_refusal(problem, target, "loop-t1024"), HasSubstr("cut its loops short"));
  EXPECT_THROW(gpu_row_schedules(problem, target), Error);
}

/// A kernel that normalises its rows with `rms_norm_factors`, as a fused matmul does.
Verified normalising_kernel(const Target& target, int warps, int max_rows, int in_flight) {
  ir::Interface interface;
  const ir::Expr rows = declare(interface, ir::Scalar{"rows", ir::Type::i32, 1, max_rows});
  declare(interface, ir::Scalar{"heads", ir::Type::i32, 1, 1});
  const ir::Expr cols = declare(interface, ir::Scalar{"cols", ir::Type::i32, 1, max_extent});
  const int x = declare(interface, ir::GlobalTensor{"x", DType::f32, ir::Use::input, {rows, cols}, 1, 16});
  for (const char* absent : {"weight", "residual"}) declare(interface, ir::GlobalTensor{absent});
  const int out = declare(interface, ir::GlobalTensor{"out", DType::f32, ir::Use::output, {rows, cols}, 1, 16});
  ir::KernelBuilder kernel("normalise");
  const ir::Expr row = kernel.tile_axis("row", rows, 1);
  kernel.tile_axis("whole_row", 1, 1);
  kernel.role("all", warps);
  kernel.per_thread(interface, [&](ir::ThreadCode& code) {
    const Team team(code, target, warps);
    const auto coordinates = [](const ir::Expr& i, const ir::Expr& j) { return std::vector{i, j}; };
    const ir::SharedTile factors =
        rms_norm_factors(team, {x, coordinates, rows, max_rows, cols, ir::real(1e-5F), in_flight});
    const symbolic::Real factor(team.read(code.shared(factors, 0, row), ir::Type::f32));
    code.loop("turn", tiles_of(cols, warps * warp_size), [&](const ir::Expr& turn) {
      const ir::Expr col = turn * (warps * warp_size) + ir::ThreadCode::thread();
      const symbolic::Real value(element_of(interface, x, {row, col}));
      code.store(code.global(out, {row, col}), DType::f32,
                 {stored_form(DType::f32, rms_norm_element(DType::f32, value, factor, 1.0F))});
    });
  });
  const Verification verification = verify(ir::Schedule{interface, {kernel.finish()}}, target);
  if (!verification.verified) throw Error(ErrorKind::internal, verification.findings.text());
  return *verification.verified;
}

TEST(RowSchedules, AnyTeamOfWarpsFindsTheSameFactors) {
  struct Shape {
    int warps, max_rows, in_flight, rows, cols;
  };
  for (const Target& target : {hopper(), without_shuffles()}) {
    const auto device = open_simulator(target);
    for (const Shape shape : {Shape{1, 16, 2, 5, 1028}, {3, 4, 1, 4, 4100}, {7, 1, 3, 1, 34000}, {32, 16, 1, 2, 12}}) {
      const RowCase trial({.rows = shape.rows, .cols = shape.cols, .dtype = DType::f32, .with_optional = false});
      const auto kernels = device->load(normalising_kernel(target, shape.warps, shape.max_rows, shape.in_flight), "");
      EXPECT_EQ(trial.difference(trial.by_schedule(*device, *kernels, 0), trial.by_reference()), "") << shape.warps;
    }
  }
}

}  // namespace
}  // namespace samebit::test
