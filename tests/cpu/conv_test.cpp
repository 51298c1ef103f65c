#include "backends/cpu/conv.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cfenv>
#include <cstring>
#include <set>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/matmul.hpp"
#include "backends/cpu/pixel_ring.hpp"
#include "backends/cpu/schedule.hpp"
#include "contract/cases/conv_inputs.hpp"
#include "cpu/any_call.hpp"
#include "support/errors.hpp"

namespace samebit::cpu {
namespace {

using cases::ConvInputs;
using cases::ConvOperand;
using cases::ConvRecipe;

ConvOperand any_conv_operand(bool is_result, int exponent) {
  ConvOperand operand{static_cast<DType>(pick(0, 2)), one_in(2) ? cases::channels_last : cases::channels_first};
  operand.values = any_values(exponent);
  if (is_result && one_in(2)) operand.dtype = DType::f32;
  if (!one_in(3)) return operand;
  std::swap(operand.order.at(pick(0, 3)), operand.order.at(pick(0, 3)));
  for (int axis = 0; axis < 4; ++axis) {
    if (one_in(3)) operand.steps[axis] = pick(-2, 2);
    if (one_in(3)) operand.gaps[axis] = pick(0, 3);
    if (is_result && operand.steps[axis] == 0) operand.steps[axis] = 1;
  }
  return operand;
}

ConvRecipe any_conv_recipe() {
  const std::vector<Arithmetic> all = cases::all_arithmetic();
  ConvRecipe recipe{.direction = all_conv_directions.at(pick(0, 2)), .seed = static_cast<unsigned>(pick(0, 1 << 30))};
  recipe.shape = cases::random_conv_shape(recipe.seed);
  recipe.arithmetic = one_in(2) ? all.front() : all.at(pick(0, static_cast<int>(all.size()) - 1));
  // The reference multiplies the zeros that fill the pieces, so many pieces are only for few outputs.
  if (one_in(3)) recipe.arithmetic.k_pieces = 1 << pick(0, recipe.direction == ConvDirection::grad_weight ? 3 : 1);
  for (const ConvTensor tensor : all_conv_tensors) {
    recipe.tensors[tensor] = any_conv_operand(tensor == result_of(recipe.direction), one_in(5) ? pick(-140, 127) : 0);
  }
  if (one_in(2)) recipe.bias = any_conv_operand(false, one_in(5) ? -127 : 0);
  return recipe;
}

std::string any_conv_schedule(const ConvProblem& problem) {
  Schedule schedule{one_in(3) ? Family::packed : Family::depthwise, row_step * pick(1, 20), col_step * pick(1, 3),
                    k_step * pick(1, 4)};
  if (!cpu_conv_refusal(problem, name_of(schedule)).empty()) schedule.family = Family::packed;
  return name_of(schedule);
}

void check_convs_against_reference(int rounds) {
  // RapidCheck calls this a hundred times.
  EXPECT_TRUE(rc::check([=] {
    for (int round = 0; round < rounds; ++round) {
      const ConvInputs inputs(any_conv_recipe());
      const std::vector<std::byte> expected = inputs.result_of(reference_conv);
      for (const Kernels& kernels : supported_kernels()) {
        const std::string schedule = any_conv_schedule(problem_of(inputs.call()));
        RC_LOG() << kernels.name << ' ' << schedule << '\n';
        const bool same = inputs.result_of(convolving(kernels, pick(1, 5), schedule)) == expected;
        RC_ASSERT(same);
      }
    }
  }));
}

TEST(CpuConv, EqualsTheReferenceOnAnyCall) { check_convs_against_reference(4); }
TEST(SlowCpuConv, EqualsTheReferenceOnManyMoreCalls) { check_convs_against_reference(80); }

ConvRecipe dense_recipe(ConvDirection direction, const ConvShape& shape, const cases::AxisOrder& order) {
  const ConvOperand operand{.order = order};
  const Arithmetic arithmetic{.k_pieces = default_k_pieces(direction, shape)};
  return {direction, shape, arithmetic, {operand, operand, operand}, operand};
}

// Several tiles of pixels, several steps of K, several panels of filters, a stem, and two depthwise layers.
constexpr std::array<ConvShape, 6> layer_shapes{{{3, 5, 7, 1, {15, 3, 1, 1}, {41, 3, 1, 1}},
                                                 {2, 130, 9, 1, {3, 3, 2, 1}, {47, 3, 2, 1}},
                                                 {2, 40, 140, 1, {5, 1, 2}, {55, 1, 2}},
                                                 {1, 3, 36, 1, {12, 7, 2, 3}, {55, 7, 2, 3}},
                                                 {2, 70, 70, 70, {7, 3, 1, 1}, {41, 3, 1, 1}},
                                                 {2, 20, 40, 20, {9, 5, 2, 2}, {47, 5, 2, 2}}}};

TEST(CpuConv, EveryListedScheduleGivesTheReferencesBits) {
  for (const ConvShape& shape : layer_shapes) {
    for (const ConvDirection direction : all_conv_directions) {
      for (const cases::AxisOrder& order : {cases::channels_first, cases::channels_last}) {
        const ConvInputs inputs(dense_recipe(direction, shape, order));
        const std::vector<std::byte> expected = inputs.result_of(reference_conv);
        for (const std::string& schedule : cpu_conv_schedules(problem_of(inputs.call()))) {
          for (const int threads : {1, 7}) {
            EXPECT_TRUE(inputs.result_of(convolving(fastest(), threads, schedule)) == expected)
                << name_of(direction) << ", " << shape.channels << " channels, " << schedule << ", " << threads;
          }
        }
      }
    }
  }
}

// K is 2145, so the last pieces are short or empty, and whole parts with them.
TEST(CpuConv, SharesOutAnyNumberOfPieces) {
  const ConvShape shape{3, 3, 6, 3, {14, 2, 1}, {55, 3, 1, 1}};
  for (const Arithmetic& kind : {Arithmetic{}, {Contract::fma_ftz}, {Contract::mma_ampere, Format::bf16}}) {
    for (int k_pieces = 2; k_pieces <= max_k_pieces; k_pieces *= 2) {
      const ConvInputs inputs({ConvDirection::grad_weight, shape, {kind.contract, kind.operands, k_pieces}});
      const std::vector<std::byte> expected = inputs.result_of(reference_conv);
      for (const char* schedule : {"packed-m6-n64-k32", "depthwise-m48-n64-k32"}) {
        if (!cpu_conv_refusal(problem_of(inputs.call()), schedule).empty()) continue;
        for (const int threads : {1, 2, 5, 20}) {
          EXPECT_TRUE(inputs.result_of(convolving(fastest(), threads, schedule)) == expected)
              << name_of(kind.contract) << ", " << k_pieces << " pieces, " << schedule << ", " << threads;
        }
      }
    }
  }
}

// One window, or the windows of neighbouring outputs, reach over more pixels than a depthwise tile keeps.
TEST(CpuConv, TakesDepthwiseWindowsThatOutgrowTheRing) {
  for (const ConvShape& shape :
       {ConvShape{1, 2, 2, 2, {19, 2, 1, 1, 17}, {4000, 1}}, ConvShape{2, 2, 2, 2, {19, 2, 3, 1}, {4000, 2, 1500}}}) {
    ASSERT_GT(17 * shape.width.input, PixelRing::most_pixels(depth_step));
    for (const ConvDirection direction : all_conv_directions) {
      const ConvInputs inputs(dense_recipe(direction, shape, cases::channels_last));
      EXPECT_TRUE(inputs.result_of(convolving(fastest(), 1, "depthwise-m1536-n64-k64")) ==
                  inputs.result_of(reference_conv))
          << name_of(direction) << ", " << shape.images << " images";
    }
  }
}

TEST(CpuConv, IgnoresAndKeepsTheCallersRoundingMode) {
  const IeeeEnvironment restore;
  const ConvInputs inputs(dense_recipe(ConvDirection::grad_weight, layer_shapes.front(), cases::channels_last));
  const std::vector<std::byte> expected = inputs.result_of(reference_conv);
  std::fesetround(FE_DOWNWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  EXPECT_TRUE(inputs.result_of(convolving(fastest(), 3)) == expected);
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), 0);
}

// A copy of a dense f32 tensor with two outermost slices, which lie 2^32 elements apart. The page before the first and
// the page after the second cannot be touched.
class FencedTensor {
 public:
  FencedTensor(const ConvView& dense, const ConvExtents& extents) : bytes_(extents[0] * pitch_bytes), view_(dense) {
    memory_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (memory_ == MAP_FAILED) throw std::bad_alloc();
    const std::int64_t page = sysconf(_SC_PAGESIZE), slice = dense.strides[0] * 4, pages = round_up(slice, page);
    view_.data = memory_ + page;
    view_.strides[0] = (pitch_bytes + pages - slice) / 4;
    for (std::int64_t i = 0; i < extents[0]; ++i) {
      mprotect(memory_ + page + i * pitch_bytes, pages, PROT_READ | PROT_WRITE);
      std::memcpy(memory_ + page + i * view_.strides[0] * 4, static_cast<char*>(dense.data) + i * slice, slice);
    }
  }
  ~FencedTensor() { munmap(memory_, bytes_); }
  FencedTensor(const FencedTensor&) = delete;
  FencedTensor& operator=(const FencedTensor&) = delete;

  [[nodiscard]] const ConvView& view() const { return view_; }

 private:
  static constexpr std::int64_t pitch_bytes = std::int64_t{1} << 34;

  std::size_t bytes_;
  ConvView view_;
  char* memory_;
};

void check_between_fences(const Kernels& kernels, const ConvCall& dense, const char* schedule) {
  const auto fenced = [&](ConvTensor tensor) {
    return FencedTensor(dense.tensors[tensor], extents_of(dense.shape, tensor));
  };
  const FencedTensor x = fenced(ConvTensor::x), weight = fenced(ConvTensor::weight), y = fenced(ConvTensor::y);
  ConvCall call = dense;
  call.tensors = {x.view(), weight.view(), y.view()};
  convolving(kernels, 2, schedule)(call);
  const ConvView& result = call.tensors[result_of(call.direction)];
  for (const ConvExtents& at : cases::all_coordinates(extents_of(call.shape, result_of(call.direction)))) {
    ASSERT_EQ(bits_of(load_element(result.data, DType::f32, result.offset(at))), reference_element(dense, at))
        << name_of(call.direction) << ", " << schedule;
  }
}

TEST_P(EachInstructionSet, ConvolvesWithOffsetsBeyond32BitsAndReadsNoPadding) {
  for (const std::int64_t stride : {1, 2}) {
    for (const ConvDirection direction : all_conv_directions) {
      for (const cases::AxisOrder& order : {cases::channels_first, cases::channels_last}) {
        const ConvAxis down{5, 3, stride, 2}, across{19, 3, stride, 2};
        const ConvInputs dense(dense_recipe(direction, {2, 3, 2, 1, down, across}, order));
        const ConvInputs depthwise(dense_recipe(direction, {2, 2, 2, 2, down, across}, order));
        check_between_fences(kernels(), dense.call(), "packed-m48-n64-k32");
        check_between_fences(kernels(), depthwise.call(), "depthwise-m48-n64-k32");
      }
    }
  }
}

TEST(CpuConvSchedules, AreLegalAndDistinct) {
  const std::int64_t side = 1 << 14;
  const ConvShape largest{2, side, side, 1, {side, 100, 7, 50}, {side, 100, 7, 50}};
  for (const Arithmetic& arithmetic : cases::all_arithmetic()) {
    for (const ConvDirection direction : all_conv_directions) {
      for (const ConvShape& shape : {ConvShape{}, layer_shapes.back(), largest}) {
        const ConvProblem problem{.direction = direction, .shape = shape, .arithmetic = arithmetic};
        const std::vector<std::string> names = cpu_conv_schedules(problem);
        EXPECT_EQ(std::set(names.begin(), names.end()).size(), names.size());
        for (const std::string& name : names) EXPECT_EQ(cpu_conv_refusal(problem, name), "");
      }
    }
  }
  EXPECT_EQ(cpu_conv_schedules({}).size(), 1U);
  EXPECT_GT(cpu_conv_schedules({.shape = largest}).size(), 8U);
}

TEST(CpuConvSchedules, AreDepthwiseByDefaultForManyGroupsOfOneChannel) {
  EXPECT_TRUE(cpu_conv_schedules({.shape = layer_shapes.back()}).front().starts_with("depthwise"));
  EXPECT_TRUE(cpu_conv_schedules({.shape = layer_shapes.front()}).front().starts_with("packed"));
}

TEST(CpuConvSchedules, AreRefusedWithOneThatWouldWork) {
  const ConvCall call{.direction = ConvDirection::grad_input, .arithmetic = {Contract::mma_hopper, Format::tf32}};
  const std::string depthwise = "depthwise-m48-n64-k32";
  EXPECT_TRUE(cpu_conv_refusal(problem_of(call), depthwise).ends_with(cpu_conv_schedules(problem_of(call)).front()));
  EXPECT_TRUE(test::fails_with(ErrorKind::unsupported, "only the contract fma", [&] { cpu_conv(call, depthwise); }));
  EXPECT_TRUE(test::fails_with(ErrorKind::unsupported, "use a name such as packed",
                               [&] { cpu_conv(call, "skinny-m12-n64-k32"); }));
  EXPECT_TRUE(
      test::fails_with(ErrorKind::bad_input, "conv2d_grad_input: 'fastest'", [&] { cpu_conv(call, "fastest"); }));
  EXPECT_NE(cpu_conv_refusal({.shape = layer_shapes.front()}, depthwise).find("groups of one channel"),
            std::string::npos);
  EXPECT_NE(cpu_matmul_refusal({}, depthwise).find("runs only convolutions"), std::string::npos);
}

}  // namespace
}  // namespace samebit::cpu
