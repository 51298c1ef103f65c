#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "compiler/ir/program.hpp"
#include "own_schedules/tiled.hpp"
#include "support/errors.hpp"
#include "support/vulkan.hpp"

namespace samebit::test {
namespace {

using enum DType;
using enum ScheduleFault;
using ::testing::HasSubstr;
using Scope = MatmulSchedule::BarrierScope;

const Case ragged = Case{.m = 37, .n = 44, .k = 76}.of(f32);
const Tiled for_matrix_unit{
    .depth = 32, .slice = 16, .tiles = {.stages = 3, .swizzle_bytes = 64, .async_copy = true}, .ring = true};

class OwnScheduleOn : public ::testing::TestWithParam<const char*> {};

TEST_P(OwnScheduleOn, GivesTheReferencesBits) {
  const ValidationWatch watch;
  std::optional<Device> device;
  try {
    device.emplace(GetParam());
  } catch (const Error& error) {
    if (std::string_view(GetParam()).starts_with("sim:") || error.kind() != ErrorKind::unsupported) throw;
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
  const Case fused{.batch = {2},
                   .a = {.step = -1},
                   .bias = Placement{},
                   .in_place = true,
                   .alpha = 0.3F,
                   .beta = 2,
                   .contract = "fma",
                   .values = Values::special};
  Case rounded = ragged.sized(5, 40, 0);
  rounded.contract = "fma+ftz";
  rounded.compute = Compute::bf16;
  // A name that GLSL reserves, and one that would end a comment.
  const MatmulSchedule barriers = Tiled{.name = "*/ \"x\" #error \\", .a_name = "gl"}.schedule();
  const MatmulSchedule ring = Tiled{.tiles = {.stages = 3, .padding_bytes = 4}, .ring = true}.schedule();
  for (const Case& spec : {ragged, ragged.sized(0, 8, 8), rounded, rounded.sized(5, 40, 40)})
    EXPECT_EQ(difference(barriers, *device, spec), "");
  EXPECT_EQ(difference(ring, *device, fused.sized(33, 9, 70).of(f16)), "");
  if (!context_of(*device).backend().target()->has(Feature::warp_matrix)) return;
  EXPECT_EQ(difference(for_matrix_unit.schedule(), *device, ragged.sized(37, 40, 200).of(bf16)), "");
}

INSTANTIATE_TEST_SUITE_P(, OwnScheduleOn, ::testing::Values("sim:metal", "sim:sm_80", "vulkan:0", "cuda:0"),
                         [](const auto& info) { return ir::identifier(info.param); });

TEST(OwnSchedule, IsEmittedForEveryTargetWithItsPlan) {
  const std::vector<float> upside_down(40 * 72);
  const Tensor a(&upside_down[39 * 72], f32, {40, 72}, {-72, 1}), b(nullptr, f32, {72, 8}), out(nullptr, f32, {40, 8});
  for (const Target& target : all_targets()) {
    const EmittedSchedule emitted = Tiled{.name = "\"x\" #error"}.schedule().emit(target.name, a, b, out);
    const auto plan = nlohmann::json::parse(emitted.json);
    EXPECT_EQ(plan["source"], emitted.source);
    EXPECT_EQ(plan["schedule"], "\"x\" #error");
    EXPECT_THAT(emitted.source, ::testing::Not(HasSubstr("\"x\"")));
    EXPECT_EQ(plan["kernels"][0]["barriers_per_k_step"], 2);
    EXPECT_EQ(plan["call"]["tensors"]["a"]["offset"], 39 * 72 * 4);
  }
}

TEST(OwnSchedule, EachMistakeIsATypedFinding) {
  const auto found = [](const Tiled& tiled, ScheduleFault fault, std::string_view subject,
                        const char* target = "metal") {
    return has(findings_of(tiled.schedule(), target), fault, subject);
  };
  EXPECT_TRUE(findings_of(Tiled{}.schedule()).empty());
  EXPECT_TRUE(found({.after_fill = std::nullopt}, read_before_write, "b_tile"));
  EXPECT_TRUE(found({.after_loads = std::nullopt}, overwrite_race, "b_tile"));
  EXPECT_TRUE(found({.after_loads = Scope::warp}, barrier_scope, "b_tile"));
  EXPECT_TRUE(found({.a_ahead = 4}, k_order, "fma"));
  EXPECT_TRUE(found({.slice = 3}, out_of_bounds, "a_tile"));
  EXPECT_TRUE(found({.stores = 0}, output_coverage, "out"));
  EXPECT_TRUE(found({.stores = 2}, output_coverage, "out"));
  EXPECT_TRUE(found({.tiles = {.dtype = f16, .k_is_outer = true}}, precision, "a_tile"));
  EXPECT_TRUE(found({.tiles = {.stages = 9}, .ring = true}, shared_budget, "tiled"));
  EXPECT_TRUE(found({.block = {.m = 128, .n = 128}, .depth = 1}, register_budget, "block"));
  EXPECT_TRUE(found({.block = {.m = 256, .n = 256, .warps_m = 8, .warps_n = 8}, .depth = 1}, thread_budget, "tiled"));
  EXPECT_TRUE(found({.block = {.m = 3, .n = 5}}, operand_mismatch, "sum 0"));
  EXPECT_TRUE(found({.tiles = {.stages = 2}}, malformed, "a_tile"));
  EXPECT_TRUE(found({.a_ahead = 1}, misaligned, "a"));
}

TEST(OwnSchedule, AWarpBarrierServesABlockOfOneWarp) {
  const Tiled tiled{.block = {.m = 16, .n = 32}, .after_fill = Scope::warp, .after_loads = Scope::warp};
  EXPECT_EQ(difference(tiled.schedule(), Device("sim:metal"), ragged), "");
}

TEST(OwnSchedule, WhatATargetLacksIsNamed) {
  const Tensor a(nullptr, bf16, {64, 64});
  const auto on = [&](const Tiled& tiled, const char* target, const char* contract = "") {
    return tiled.schedule().verify(target, a, a.transposed(), a, {.contract = contract});
  };
  EXPECT_TRUE(on(for_matrix_unit, "sm_80").empty());
  EXPECT_TRUE(has(on(for_matrix_unit, "vulkan"), missing_feature, "mma.sync"));
  Tiled copies{.block = {.m = 2, .n = 32, .warps_m = 2}, .slice = 2, .tiles = {.dtype = bf16, .async_copy = true}};
  EXPECT_TRUE(has(on(copies, "sm_80", "fma"), unretired_use, "a_tile"));
  copies.ring = true;
  EXPECT_TRUE(on(copies, "sm_80", "fma").empty());
  EXPECT_TRUE(has(on(copies, "metal"), missing_feature, "cp.async"));
}

/// Two stages and one barrier a step, by hand. `extra` follows the loop.
MatmulSchedule double_buffered(
    const std::function<void(Writer&, const MatmulSchedule::Sum&, const MatmulSchedule::Tile& a,
                             const MatmulSchedule::Tile& b)>& extra) {
  return {"by hand", {.m = 16, .n = 32, .warps_m = 2}, [&](Writer& writer) {
            const auto a = writer.tile("a_tile", Operand::a, 4, {.stages = 2});
            const auto b = writer.tile("b_tile", Operand::b, 4, {.stages = 2});
            const auto sum = writer.sum();
            for (const auto& tile : {a, b}) writer.fill(tile, 0, 0);
            writer.for_each_step(4, [&](const Index& step) {
              writer.barrier();
              for (const auto& tile : {a, b}) writer.fill(tile, 4 * (step + 1), step + 1);
              const auto rows = writer.load(a, 0, 4, step);
              writer.multiply(sum, rows, writer.load(b, 0, 4, step));
            });
            if (extra) extra(writer, sum, a, b);
            writer.store(sum);
          }};
}

TEST(OwnSchedule, StagesCanBeRotatedByHand) {
  EXPECT_EQ(difference(double_buffered(nullptr), Device("sim:metal"), ragged), "");
}

TEST(OwnSchedule, AMistakeThatOnlyALongKOrAnInfinityShowsIsFound) {
  const auto with_more = [](int a_from, int b_from) {
    return findings_of(double_buffered([=](Writer& writer, const auto& sum, const auto& a, const auto& b) {
      writer.barrier();
      writer.fill(a, a_from, 0);
      writer.fill(b, b_from, 0);
      writer.barrier();
      const auto rows = writer.load(a, 0, 4, 0);
      writer.multiply(sum, rows, writer.load(b, 0, 4, 0));
    }));
  };
  EXPECT_TRUE(has(with_more(400, 400), k_order, "fma"));
  const std::vector<ScheduleFinding> by_zero = with_more(400, 0);
  EXPECT_TRUE(std::ranges::any_of(by_zero, [](const auto& finding) { return finding.detail.ends_with("by zero"); }));
  EXPECT_TRUE(has(with_more(60000, 60000), too_large, "by hand"));
}

TEST(OwnSchedule, AFixedNumberOfStepsIsFound) {
  const MatmulSchedule fixed("fixed", {.m = 8, .n = 8}, [](Writer& writer) {
    const auto a = writer.tile("a_tile", Operand::a, 4, {});
    const auto b = writer.tile("b_tile", Operand::b, 4, {});
    const auto sum = writer.sum();
    writer.repeat(50, [&](const Index& step) {
      for (const auto& tile : {a, b}) writer.fill(tile, 4 * step);
      writer.barrier();
      const auto rows = writer.load(a, 0, 4);
      writer.multiply(sum, rows, writer.load(b, 0, 4));
      writer.barrier();
    });
    writer.store(sum);
  });
  EXPECT_TRUE(has(findings_of(fixed), k_order, "out"));
}

TEST(OwnSchedule, NothingRunsOrIsEmittedWithAFinding) {
  const MatmulSchedule racy = Tiled{.after_loads = std::nullopt}.schedule();
  const Tensor square(nullptr, f32, {64, 64});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "overwrite race [b_tile]",
                         [&] { difference(racy, Device("sim:metal"), ragged); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "overwrite race",
                         [&] { std::ignore = racy.emit("metal", square, square, square); }));
}

TEST(OwnSchedule, RefusesCallsThatItCannotServe) {
  const MatmulSchedule schedule = Tiled{}.schedule();
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "sim:TARGET", [&] { difference(schedule, Device("cpu"), ragged); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "k_pieces is 2",
                         [&] { findings_of(schedule, "metal", f32, {.k_pieces = 2}); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "takes no int_dot",
                         [&] { findings_of(schedule, "metal", f32, {.int_dot = true}); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "takes no norm_weight",
                         [&] { findings_of(schedule, "metal", f32, {.norm_weight = Tensor(nullptr, f32, {8})}); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::bad_input, "lock", [&] { findings_of(schedule, "metal", f32, {.schedule = "x"}); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "sm_90a", [&] { findings_of(schedule, "sm_70"); }));
}

}  // namespace
}  // namespace samebit::test
