#include "contract/attention.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "contract/attention_formulas.hpp"
#include "contract/cases/attention_inputs.hpp"

namespace samebit {
namespace {

using cases::AttentionInputs;
using cases::AttentionRecipe;
using cases::Role;

constexpr std::uint32_t canonical_nan = 0x7FFFFFFF;
constexpr int three_segments = 2 * attention_segment + attention_block + 7;

void attend(AttentionInputs& inputs) {
  inputs.result_of([](const AttentionCall& call) { reference_attention(call); });
}

// Each contract with each type.
std::vector<AttentionRecipe> in_each_arithmetic(AttentionRecipe recipe) {
  std::vector<AttentionRecipe> recipes;
  for (const Arithmetic& arithmetic : cases::all_arithmetic()) {
    recipe.arithmetic = arithmetic;
    recipe.dtype = storage_of(arithmetic.operands);
    recipes.push_back(recipe);
  }
  return recipes;
}

std::string label_of(const AttentionRecipe& recipe) {
  return std::string(name_of(recipe.arithmetic.contract)) + " " + std::string(name_of(recipe.arithmetic.operands));
}

struct Exact {
  std::vector<double> out;
  double lse;
};

// Softmax attention as a textbook has it, for a sequence that is not cropped.
Exact in_float64(const AttentionInputs& inputs, const AttentionRecipe& recipe, cases::HeadIndex query) {
  const int kv_head = query.head * recipe.kv_heads / recipe.heads;
  const auto operand = [&](Role role, int position, int channel) -> double {
    const cases::HeadIndex index{query.sequence, position, role == Role::q ? query.head : kv_head};
    return round_to(recipe.arithmetic.operands, inputs.get(role, index, channel));
  };
  Exact exact{std::vector<double>(recipe.head_size)};
  double sum = 0;
  for (int key = 0; key < recipe.sequences[query.sequence].tokens; ++key) {
    if (query.position - key > recipe.back || key - query.position > recipe.ahead) continue;
    double score = 0;
    for (int i = 0; i < recipe.head_size; ++i) score += operand(Role::q, query.position, i) * operand(Role::k, key, i);
    const double weight = std::exp(score * recipe.scale);
    sum += weight;
    for (int i = 0; i < recipe.head_size; ++i) exact.out[i] += weight * operand(Role::v, key, i);
  }
  for (double& value : exact.out) value /= sum;
  exact.lse = std::log(sum);
  return exact;
}

// Values are below 4. Rounding the weights and the output each costs up to half a last place of that. In f32 the
// scores' own rounding counts for more.
void expect_near_float64(const AttentionRecipe& recipe) {
  const Format format = weight_format(recipe.dtype, recipe.arithmetic);
  const double tolerance = format == Format::f32 ? 0x1p-16 : (format == Format::bf16 ? 0x1p-6 : 0x1p-9);
  AttentionInputs inputs(recipe);
  attend(inputs);
  for (int index = 0; index < std::ssize(recipe.sequences); ++index) {
    const cases::SequenceRecipe& sequence = recipe.sequences[index];
    for (int row = 0; row < sequence.queries * recipe.heads; ++row) {
      const cases::HeadIndex query{index, sequence.tokens - 1 - row / recipe.heads, row % recipe.heads};
      const Exact exact = in_float64(inputs, recipe, query);
      ASSERT_NEAR(inputs.get(Role::lse, query), exact.lse, 0x1p-17) << label_of(recipe);
      for (int i = 0; i < recipe.head_size; ++i) {
        ASSERT_NEAR(inputs.get(Role::out, query, i), exact.out[i], tolerance) << label_of(recipe);
      }
    }
  }
}

TEST(Attention, IsNearFloat64UnderEachContract) {
  for (const AttentionRecipe& recipe : in_each_arithmetic({.sequences = {{three_segments}}}))
    expect_near_float64(recipe);
}

TEST(Attention, IsNearFloat64WithAnyMaskHeadsAndLayout) {
  for (const int head_size : attention_head_sizes) {
    const float scale = 1 / std::sqrt(static_cast<float>(head_size));
    expect_near_float64({.sequences = {{70, 2}}, .heads = 6, .kv_heads = 2, .head_size = head_size, .scale = scale});
  }
  expect_near_float64({.sequences = {{20, 20, 5}}, .ahead = unlimited_reach, .layout = 1});
  expect_near_float64({.sequences = {{attention_segment + 20, 30}}, .back = 9, .ahead = 3, .layout = 2});
  expect_near_float64({.sequences = {{90, 3}, {4, 0}, {5, 5, 9, 1}}, .page_size = 7, .is_ragged = true, .layout = 3});
}

// Scales over the whole range, with significands at both ends and in between.
std::vector<float> all_scales() {
  std::vector<float> scales{max_attention_scale};
  for (int exponent = std::ilogb(min_attention_scale); exponent < std::ilogb(max_attention_scale); ++exponent) {
    for (const float significand : {1.0F, 0x1.3b21a6p0F, 0x1.62e43p0F, 0x1.6a09e6p0F, 0x1.fffffep0F}) {
      scales.push_back(std::ldexp(significand, exponent));
    }
  }
  return scales;
}

float weight(float score, float peak, float scale) {
  return scalar::weight_of(score, peak, scalar::sharpness_of(scale)).value;
}

TEST(AttentionWeight, IsOneAtThePeak) {
  for (const float scale : all_scales()) {
    for (const float peak : {scalar::no_peak, -3.7F, -0.0F, 0.0F, 1e-40F, 1e-20F, 12345.678F, -scalar::no_peak}) {
      ASSERT_EQ(bits_of(weight(peak, peak, scale)), bits_of(1.0F)) << scale << ' ' << peak;
    }
  }
}

TEST(AttentionWeight, IsPlusZeroFromTheFloorDown) {
  for (const float scale : all_scales()) {
    const float floor = scalar::sharpness_of(scale).floor.value;
    ASSERT_NEAR(double{floor} * scale * std::numbers::log2e, -127, 1e-4);
    for (const float score : {floor, std::nextafter(floor, -INFINITY), 1.01F * floor, 1e6F * floor, -INFINITY}) {
      ASSERT_EQ(bits_of(weight(score, 0, scale)), 0) << scale << ' ' << score;
    }
    ASSERT_EQ(bits_of(weight(scalar::no_peak, -scalar::no_peak, scale)), 0);
    ASSERT_EQ(bits_of(weight(-INFINITY, scalar::no_peak, scale)), 0);
  }
}

// The rate is rounded once, which is as if the scale were; nothing else grows with the gap.
TEST(AttentionWeight, IsAccurateBetweenThem) {
  for (const float scale : all_scales()) {
    const double rate = scalar::sharpness_of(scale).rate.value;
    ASSERT_NEAR(rate / scale / std::numbers::log2e, 1, 0x1.4p-24);
    for (int step = 0; step < 400; ++step) {
      const auto score = static_cast<float>(-125.99 * std::pow(step / 399.0, 3) / rate);
      const float found = weight(score, 0, scale);
      ASSERT_NEAR(found / std::exp2(score * rate), 1, 0x1p-22) << scale << ' ' << score;
      ASSERT_LE(found, 1);
    }
  }
}

TEST(Attention, ReturnsTheValueOfItsOnlyKey) {
  const AttentionRecipe own_token_only{.sequences = {{attention_segment + 2, 4}}, .back = 0, .v = {-12, 12}};
  for (const AttentionRecipe& recipe : in_each_arithmetic(own_token_only)) {
    AttentionInputs inputs(recipe);
    attend(inputs);
    for (int position = attention_segment - 2; position < attention_segment + 2; ++position) {
      for (int i = 0; i < recipe.head_size; ++i) {
        const float value = round_to(recipe.arithmetic.operands, inputs.get(Role::v, {0, position}, i));
        ASSERT_EQ(bits_of(inputs.get(Role::out, {0, position}, i)), bits_of(value)) << label_of(recipe);
      }
    }
  }
}

std::vector<std::uint32_t> without_keys() {
  std::vector<std::uint32_t> bits(AttentionRecipe{}.head_size);
  bits.push_back(bits_of(-INFINITY));
  return bits;
}

TEST(Attention, GivesPlusZeroAndMinusInfinityWithoutKeys) {
  // An empty sequence, a query in the left padding, and a sequence that is cropped whole.
  for (const AttentionRecipe& recipe : in_each_arithmetic({.sequences = {{0, 2}, {1, 2, 5}, {9, 2, -9}}})) {
    AttentionInputs inputs(recipe);
    attend(inputs);
    EXPECT_EQ(inputs.bits_at(0, -1), without_keys());
    EXPECT_EQ(inputs.bits_at(1, -1), without_keys());
    EXPECT_EQ(inputs.bits_at(2, 8), without_keys());
  }
}

// Channel 0 of the query is 1, so that a key's decides whether its score is finite.
class NonFinite : public testing::TestWithParam<Arithmetic> {
 protected:
  static constexpr int last = attention_segment + 3;

  NonFinite() { inputs.set(Role::q, {0, last}, 0, 1); }

  std::vector<std::uint32_t> result() {
    attend(inputs);
    return inputs.bits_at(0, last);
  }

  AttentionInputs inputs{{.sequences = {{last + 1}}, .arithmetic = GetParam()}};
  const std::vector<std::uint32_t> all_nan = std::vector(without_keys().size(), canonical_nan);
};

INSTANTIATE_TEST_SUITE_P(Attention, NonFinite,
                         testing::Values(Arithmetic{}, Arithmetic{Contract::mma_hopper, Format::tf32}));

TEST_P(NonFinite, AScoreOfNanOrInfinityMakesAllNan) {
  for (const int position : {0, attention_block, last}) {
    for (const float value : {NAN, INFINITY}) {
      inputs.set(Role::k, {0, position}, 0, value);
      EXPECT_EQ(result(), all_nan) << position << ' ' << value;
    }
    inputs.set(Role::k, {0, position}, 0, 0);
  }
}

TEST_P(NonFinite, AScoreOfMinusInfinityHidesItsKey) {
  for (int position = 0; position < last; ++position) inputs.set(Role::k, {0, position}, 0, -INFINITY);
  AttentionInputs alone({.sequences = {{last + 1}}, .arithmetic = GetParam(), .back = 0});
  alone.set(Role::q, {0, last}, 0, 1);
  attend(alone);
  EXPECT_EQ(result(), alone.bits_at(0, last));
  inputs.set(Role::k, {0, last}, 0, -INFINITY);
  EXPECT_EQ(result(), without_keys());
}

TEST_P(NonFinite, AValueStaysInItsChannel) {
  std::vector<std::uint32_t> expected = result();
  inputs.set(Role::v, {0, 5}, 1, NAN);
  inputs.set(Role::v, {0, 5}, 2, -INFINITY);
  inputs.set(Role::v, {0, 5}, 3, -INFINITY);
  inputs.set(Role::v, {0, last}, 3, INFINITY);
  expected[1] = expected[3] = canonical_nan;
  expected[2] = bits_of(-INFINITY);
  EXPECT_EQ(result(), expected);
}

class SameQuery : public testing::TestWithParam<Arithmetic> {
 protected:
  static constexpr int position = three_segments - 1;
  // The window starts inside a block of the first segment.
  static constexpr int first_seen = attention_segment - attention_block / 2 - 5;

  [[nodiscard]] static AttentionRecipe alone() {
    return {.sequences = {{position + 1}},
            .dtype = storage_of(GetParam().operands),
            .arithmetic = GetParam(),
            .back = position - first_seen};
  }

  static std::vector<std::uint32_t> bits_in(const AttentionRecipe& recipe, int sequence = 0) {
    AttentionInputs inputs(recipe);
    attend(inputs);
    return inputs.bits_at(sequence, position);
  }

  AttentionRecipe recipe = alone();
  const std::vector<std::uint32_t> expected = bits_in(alone());
};

INSTANTIATE_TEST_SUITE_P(Attention, SameQuery,
                         testing::Values(Arithmetic{}, Arithmetic{Contract::mma_hopper, Format::bf16}));

TEST_P(SameQuery, KeepsItsBitsWhenPaddedOrCropped) {
  for (const int start : {1, 2, attention_block - 1, attention_segment + 3, -1, -attention_block, -first_seen}) {
    recipe.sequences[0].start = start;
    EXPECT_EQ(bits_in(recipe), expected) << start;
  }
  recipe.sequences[0].start = -first_seen - 1;
  EXPECT_NE(bits_in(recipe), expected);
}

TEST_P(SameQuery, KeepsItsBitsInPagesAndWithAnyStrides) {
  for (const int page_size : {0, 1, 16, 100}) {
    recipe.page_size = page_size;
    ++recipe.layout;
    EXPECT_EQ(bits_in(recipe), expected) << page_size;
  }
}

TEST_P(SameQuery, KeepsItsBitsInABatchAndInAChunk) {
  recipe.sequences = {{.tokens = 2 * three_segments, .text = 1}, {position + 1}};
  EXPECT_EQ(bits_in(recipe, 1), expected);
  recipe.sequences = {{.tokens = 9, .queries = 9, .text = 1}, {.tokens = position + 3, .queries = 5}};
  recipe.is_ragged = true;
  EXPECT_EQ(bits_in(recipe, 1), expected);
}

TEST_P(SameQuery, KeepsItsBitsWhateverItCannotSee) {
  recipe.sequences = {{.tokens = position + 2, .queries = 2}};
  AttentionInputs inputs(recipe);
  for (const float value : {NAN, INFINITY, 1e30F}) {
    for (const int unseen : {0, first_seen - 1, position + 1}) {
      for (const Role role : {Role::k, Role::v}) inputs.set(role, {0, unseen}, 0, value);
    }
    attend(inputs);
    EXPECT_EQ(inputs.bits_at(0, position), expected) << value;
  }
}

}  // namespace
}  // namespace samebit
