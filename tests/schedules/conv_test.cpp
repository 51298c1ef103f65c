// Convolution's loaders and its space of schedules. The conformance suite runs them through the public calls.
#include "schedules/conv.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>
#include <regex>
#include <set>

#include "compiler/interp/interpreter.hpp"
#include "compiler/verify/verify.hpp"
#include "contract/cases/conv_inputs.hpp"
#include "cuda/with_nvrtc.hpp"
#include "schedules/conv_design.hpp"
#include "schedules/conv_loaders.hpp"
#include "schedules/matmul_builder.hpp"

namespace samebit::test {
namespace {

using cases::ConvInputs;
using cases::ConvRecipe;
using ::testing::HasSubstr;
using enum ConvDirection;

const Target& sm_90a() { return find_target("sm_90a"); }

ConvRecipe recipe_of(ConvDirection direction, const ConvShape& shape, DType dtype = DType::bf16,
                     cases::AxisOrder order = cases::channels_last, const Target& target = sm_90a()) {
  const Contract contract = target.default_contract(format_of(dtype));
  const cases::ConvOperand operand{dtype, order};
  return {direction,
          shape,
          {contract, uses_matrix_unit(contract) ? format_of(dtype) : Format::f32, default_k_pieces(direction, shape)},
          {operand, operand, operand}};
}

/// Dense and channels-last, and with no memory behind it.
ConvProblem dense_problem(ConvDirection direction, const ConvShape& shape) {
  ConvProblem problem{direction, shape, {}, {}, recipe_of(direction, shape).arithmetic};
  for (const ConvTensor tensor : all_conv_tensors) problem.layouts[tensor] = {DType::bf16};
  return problem;
}

constexpr ConvAxis three_of_28{28, 3, 1, 1};
constexpr ConvShape resnet_layer{32, 128, 128, 1, three_of_28, three_of_28};

void expect_the_references_bits(const ConvInputs& inputs, const Target& target, const std::string& schedule) {
  const ConvProblem problem = problem_of(inputs.call());
  const Verified verified = compile_gpu_conv(as_generated(problem), target, schedule);
  std::vector<std::byte> workspace(gpu_conv_workspace_bytes(problem, schedule));
  ir::Findings findings;
  const auto simulate = [&](const ConvCall& call) {
    const Arguments arguments = gpu_conv_arguments(call, workspace.data());
    for (const ir::Kernel& kernel : verified.program().kernels) {
      // One persistent block then carries its ring through phases of different lengths.
      const int clusters = kernel.work.persistent ? 1 : count_tiles(kernel.work, arguments.scalars.data());
      interp::simulate_kernel(verified.program().interface, kernel, target, arguments, clusters * kernel.work.cluster,
                              findings);
    }
  };
  EXPECT_TRUE(inputs.result_of(simulate) == inputs.result_of(reference_conv)) << schedule << " on " << target.name;
  EXPECT_EQ(findings.text(), "") << schedule;
}

void simulate_random_problems(int count, std::size_t schedules_of_each) {
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937 random(seed);
    std::uint64_t state = seed;
    ConvShape shape = cases::random_conv_shape(state);
    const bool suits_tma = seed % 2 == 0;
    const Target& target = suits_tma ? sm_90a() : all_targets()[random() % all_targets().size()];
    if (suits_tma) {
      shape.groups = std::min<std::int64_t>(shape.groups, 2);
      shape.width.input = std::min(shape.width.input, shape.width.reach() + 9);
      shape.channels = shape.groups * (16 << random() % 3);
      shape.filters = shape.groups * (16 << random() % 3);
    }
    ConvRecipe recipe = recipe_of(
        all_conv_directions.at(seed / 2 % 3), shape, static_cast<DType>(suits_tma ? 1 + random() % 2 : random() % 3),
        suits_tma || random() % 2 == 0 ? cases::channels_last : cases::channels_first, target);
    recipe.arithmetic.k_pieces = random() % 3 == 0 ? 4 : 1;
    recipe.tensors[all_conv_tensors.at(random() % 3)].gaps.at(random() % 4) = 8;
    if (random() % 2 == 0) recipe.bias.emplace();
    recipe.seed = seed;
    const ConvInputs inputs(recipe);
    const ConvProblem problem = problem_of(inputs.call());
    // A caller may also lock any of the matmul's that is not refused.
    std::vector<std::string> of_matmul = gpu_matmul_schedules(product_of(problem), target);
    for (std::string& name : of_matmul) name = std::regex_replace(name, std::regex("-a[0-9]+|-early|-once"), "");
    for (auto names : {gpu_conv_schedules(problem, target), of_matmul}) {
      std::erase_if(names, [&](const std::string& name) { return !gpu_conv_refusal(problem, target, name).empty(); });
      std::shuffle(names.begin(), names.end(), random);
      names.resize(std::min(names.size(), schedules_of_each));
      for (const std::string& name : names) expect_the_references_bits(inputs, target, name);
    }
  }
}

TEST(ConvLoaders, GiveTheReferencesBitsOnRandomProblems) { simulate_random_problems(36, 1); }
TEST(SlowConvLoaders, GiveTheReferencesBitsUnderManySchedules) { simulate_random_problems(240, 3); }

TEST(ConvLoaders, ShareAWalkInAClusterAndInterleaveColumns) {
  const ConvShape shape{3, 64, 64, 1, {9, 3, 2, 1}, {11, 2, 1, 2, 2}};
  for (const ConvDirection direction : all_conv_directions) {
    for (const char* name : {"wgmma-64x64x64-w4x1-s3-c2", "wgmma-64x64x64-w4x1-s3-c2-nfirst"})
      expect_the_references_bits(ConvInputs(recipe_of(direction, shape)), sm_90a(), name);
    const ConvShape thin{2, 5, 6, 1, shape.height, shape.width};
    expect_the_references_bits(ConvInputs(recipe_of(direction, thin, DType::f32, cases::channels_first)), sm_90a(),
                               "fma-32x64x8-w2x2-s2-interleaved");
  }
}

/// Where the loader of `a` finds an element of a matrix.
ConvExtents located(const ir::Placement& placement, int matrix, std::int64_t row, std::int64_t col) {
  const auto at = [](std::int64_t index) {
    return ir::TileCoordinate{static_cast<int>(index / 64 * 64), static_cast<int>(index % 64)};
  };
  const ir::Place place = placement.loaders[0].locate({{matrix, 0}, at(row), at(col)},
                                                      [](const std::string&, const ir::Expr& value) { return value; });
  const auto without_base = [](const ir::Node& node) {
    return node.fn == ir::Fn::base ? std::optional(node.args[0]) : std::nullopt;
  };
  ConvExtents coordinates{};
  for (int axis = 0; axis < 4; ++axis)
    coordinates.at(axis) = evaluate(substitute(place.coordinates.at(axis), without_base), nullptr);
  return coordinates;
}

TEST(ConvLoaders, IndexExactlyUpToTheLimits) {
  std::mt19937_64 random(1);
  for (const std::int64_t width : {41, 47, 55, 8191, 1 << 24}) {
    const ConvAxis height{7, 3, 2, 1}, across{width, 5, 1, 6, 3};
    const ConvShape shape{max_conv_extent / (7 * width), 96, 8, 1, height, across};
    const ConvProblem problem = dense_problem(forward, shape);
    const ConvProduct product(problem);
    const ir::Placement placement = conv_placement(product, {.m = 64, .n = 64, .k = 64});
    const std::int64_t pixels = shape.images * shape.output_pixels();
    for (int trial = 0; trial < 300; ++trial) {
      // A rounded reciprocal errs next to a multiple of the width.
      const auto line = static_cast<std::int64_t>(random() % (pixels / width));
      const std::int64_t pixel = trial == 0 ? pixels - 1 : line * width + trial % 2 * (width - 1);
      const auto k = static_cast<std::int64_t>(random() % (shape.taps() * 96));
      const ConvExtents expected{pixel / shape.output_pixels(), k % 96,
                                 height.input_at(pixel / width % height.output(), k / 96 / 5),
                                 across.input_at(pixel % width, k / 96 % 5)};
      ASSERT_EQ(located(placement, 0, pixel, k), expected) << width;
    }
  }
}

TEST(ConvLoaders, VisitTheContractsTapsInEveryPhase) {
  for (const ConvAxis& axis : {ConvAxis{40, 7, 6, 3, 4}, ConvAxis{9000, 4096, 4096, 4096, 3},
                               ConvAxis{1 << 24, 4096, 4093, 17, 4096}, ConvAxis{3, 2, 5, 2, 1}}) {
    const ConvProblem problem = dense_problem(grad_input, {1, 64, 64, 1, {}, axis});
    const ConvProduct product(problem);
    const ir::Placement placement = conv_placement(product, {.m = 64, .n = 64, .k = 64});
    std::multiset<std::array<std::int64_t, 3>> expected, found;
    for (int phase = 0; phase < product.phases[1]; ++phase) {
      const GradientTaps taps(axis, phase);
      if (taps.count > 0) expected.insert({taps.count, taps.shift, taps.shift - (taps.count - 1) * taps.back});
      const std::int64_t count = placement.scalars(phase)[3].constant().value_or(0) / 64;
      if (count > 0)
        found.insert({count, located(placement, phase, 0, 0)[3], located(placement, phase, 0, 64 * count - 1)[3]});
    }
    EXPECT_EQ(found, expected) << axis.stride;
  }
}

TEST(ConvSpace, HopperWalksByTmaInEveryDirectionWithNoBuffer) {
  for (const ConvDirection direction : all_conv_directions) {
    const ConvProblem problem = dense_problem(direction, resnet_layer);
    const std::string name = default_gpu_conv_schedule(problem, sm_90a(), true);
    EXPECT_THAT(print_ir(compile_gpu_conv(problem, sm_90a(), name)),
                ::testing::AllOf(HasSubstr("issue_wgmma_bf16"), HasSubstr("pixel_load")));
    const std::size_t sums = direction == grad_weight ? problem.arithmetic.k_pieces * 128 * 128 * 9 : 0;
    EXPECT_EQ(gpu_conv_workspace_bytes(problem, name), sums * sizeof(float));
    EXPECT_EQ(gpu_conv_workspace_bytes(problem, default_gpu_conv_schedule(problem, sm_90a())), 0);
  }
}

TEST(ConvSpace, SaysWhyTmaCannotLoadAndOffersAnotherSchedule) {
  const auto refusal = [](const ConvProblem& problem, const char* name = "wgmma-64x64x64-w4x1-s3-staged") {
    compile_gpu_conv(problem, sm_90a(), default_gpu_conv_schedule(problem, sm_90a()));
    return gpu_conv_refusal(problem, sm_90a(), name);
  };
  const ConvAxis plain{8, 3}, pointwise{8};
  EXPECT_EQ(refusal(dense_problem(forward, {2, 64, 64, 1, plain, plain})), "");
  EXPECT_THAT(refusal(dense_problem(forward, {2, 40, 64, 1, plain, plain})), HasSubstr("whole boxes of 64"));
  EXPECT_EQ(refusal(dense_problem(forward, {2, 40, 72, 1, pointwise, pointwise})), "");
  EXPECT_THAT(refusal(dense_problem(forward, {2, 128, 48, 2, pointwise, pointwise})), HasSubstr("whole boxes"));
  for (const ConvAxis& axis : {ConvAxis{40, 3, 9}, ConvAxis{8, 3, 1, 128}, ConvAxis{400, 3, 1, 127, 128}})
    EXPECT_THAT(refusal(dense_problem(forward, {2, 64, 64, 1, plain, axis})), HasSubstr("cannot walk"));
  EXPECT_THAT(refusal(dense_problem(grad_input, {2, 64, 64, 1, plain, {8, 3, 2}})), HasSubstr("evenly spaced"));
  EXPECT_THAT(refusal(dense_problem(forward, resnet_layer), "gemv-1x16x32-w1-l2-v1"), HasSubstr("not the name"));
}

TEST(ConvPlacement, IsInspectedLikeAnyProgram) {
  const ConvProblem problem = dense_problem(forward, resnet_layer);
  const ConvProduct product(problem);
  const MatmulConfig config = parse_matmul_config("wgmma-64x64x64-w4x1-s3-staged").value_or(MatmulConfig{});
  const auto findings_after = [&](const std::function<void(ir::Placement&)>& change) {
    ir::Schedule schedule = build_matmul(product_of(problem), conv_design(product, config, sm_90a()));
    change(schedule.placement.emplace(conv_placement(product, config)));
    return verify(schedule, sm_90a()).findings.text();
  };
  const ir::PixelWalk too_far{.width = {.first = -200}};
  EXPECT_EQ(findings_after([](ir::Placement&) {}), "");
  EXPECT_THAT(findings_after([&](ir::Placement& placed) { placed.loaders[0].walk = too_far; }),
              HasSubstr("cannot walk"));
  EXPECT_THAT(findings_after([](ir::Placement& placed) { placed.loaders[2].walk.emplace(); }),
              HasSubstr("cannot walk"));
  EXPECT_THAT(findings_after([](ir::Placement& placed) { placed.loaders[2].tensor = 1; }),
              HasSubstr("an input is written"));
  EXPECT_THAT(findings_after([](ir::Placement& placed) { placed.interface.tensors[0].vector_bytes = 8; }),
              HasSubstr("16-byte alignment"));
}

using ConvKernels = WithNvrtc;

TEST_F(ConvKernels, CompileForEveryGenerationWithoutSpills) {
  for (const Target& target : all_targets()) {
    if (target.dialect != Dialect::cuda) continue;
    // Only with a loader warp does a GPU without wgmma walk by TMA.
    const ConvProblem problem = [&] {
      ConvProblem dense = dense_problem(grad_input, {32, 128, 128, 1, {56, 3, 2, 1}, {56, 3, 2, 1}});
      dense.arithmetic.contract = target.default_contract(Format::bf16);
      return dense;
    }();
    const std::string name =
        target.has(Feature::tensor_copy) ? "mma-128x64x64-w4x2-s3-tma" : default_gpu_conv_schedule(problem, target);
    const std::string source = emit_source(compile_gpu_conv(problem, target, name));
    EXPECT_EQ(cuda::nvrtc().compile(source, target.name).kernels.at(0).spill_bytes, 0) << name << " on " << target.name;
  }
}

}  // namespace
}  // namespace samebit::test
