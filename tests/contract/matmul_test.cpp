#include "contract/matmul.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cfenv>
#include <limits>

#include "contract/cases/golden.hpp"

namespace samebit {
namespace {

struct Scalars {
  float a, b = 1, alpha = 1;
  std::optional<float> bias;
  float beta = 0;
  std::optional<float> c;
  DType out = DType::f32;
  Format operands = Format::f32;
};

std::uint32_t output_of(Scalars scalars) {
  MatmulCall call{.m = 1, .n = 1, .k = 1, .a = {&scalars.a}, .b = {&scalars.b}, .out = {nullptr, scalars.out}};
  call.alpha = scalars.alpha;
  call.beta = scalars.beta;
  call.arithmetic.operands = scalars.operands;
  if (scalars.bias) call.bias = MatrixView{&*scalars.bias};
  if (scalars.c) call.c = MatrixView{&*scalars.c};
  return reference_element(call, 0, 0, 0);
}

constexpr float above_one = 1 + 0x1p-23F;
constexpr float below_one = 1 - 0x1p-23F;

TEST(Epilogue, RoundsAfterAlphaButFusesBeta) {
  EXPECT_EQ(output_of({.a = above_one, .alpha = below_one, .bias = -1}), 0U);
  EXPECT_EQ(output_of({.a = -1, .beta = above_one, .c = below_one}), bits_of(-0x1p-46F));
}

TEST(Epilogue, AddsTheBiasAfterAlphaAndBeforeC) {
  EXPECT_EQ(output_of({.a = 3, .alpha = 2, .bias = 1}), bits_of(7));
  EXPECT_EQ(output_of({.a = 1, .bias = 0x1p24F, .beta = 1, .c = -0x1p24F}), 0U);
}

TEST(Epilogue, TurnsNegativeZeroPositiveBeforeTheLastRounding) {
  EXPECT_EQ(output_of({.a = 0, .alpha = -1}), 0U);
  EXPECT_EQ(output_of({.a = -0x1p-30F, .out = DType::f16}), 0x8000U);
}

TEST(Epilogue, RoundsToTheOutputOnce) {
  EXPECT_EQ(output_of({.a = 1 + 0x1p-8F, .out = DType::bf16}), 0x3F80U);
  EXPECT_EQ(output_of({.a = 1 + 0x1p-8F, .bias = 0x1p-20F, .out = DType::bf16}), 0x3F81U);
}

TEST(Epilogue, WritesOneNan) {
  const float nan = float_of(0xFFC12345);
  EXPECT_EQ(output_of({.a = nan}), 0x7FFFFFFFU);
  EXPECT_EQ(output_of({.a = 1, .bias = nan, .out = DType::bf16}), 0x7FFFU);
  EXPECT_EQ(output_of({.a = std::numeric_limits<float>::infinity(), .alpha = 0, .out = DType::f16}), 0x7FFFU);
}

TEST(ReferenceMatmul, RoundsOperandsOnlyOnRequest) {
  const float value = 1 + 0x1p-10F + 0x1p-20F;
  EXPECT_EQ(output_of({.a = value}), bits_of(value));
  EXPECT_EQ(output_of({.a = value, .operands = Format::tf32}), bits_of(1 + 0x1p-10F));
  EXPECT_EQ(output_of({.a = 1, .b = value, .operands = Format::bf16}), bits_of(1));
}

TEST(ReferenceMatmul, MultipliesMatrices) {
  std::array<float, 6> a{1, 2, 3, 4, 5, 6};
  std::array<float, 6> b{7, 8, 9, 10, 11, 12};
  std::array<float, 4> out{};
  const MatmulCall call{.m = 2,
                        .n = 2,
                        .k = 3,
                        .a = {a.data(), DType::f32, 0, 3, 1},
                        .b = {b.data(), DType::f32, 0, 2, 1},
                        .out = {out.data(), DType::f32, 0, 2, 1}};
  reference_matmul(call);
  EXPECT_EQ(out, (std::array<float, 4>{58, 64, 139, 154}));
  EXPECT_EQ(reference_element(call, 0, 1, 0), bits_of(139));
}

TEST(ReferenceMatmul, IgnoresAndKeepsTheCallersRoundingMode) {
  const IeeeEnvironment restore;
  std::fesetround(FE_UPWARD);
  const auto attention = [](const AttentionCall& call) { reference_attention(call); };
  EXPECT_EQ(cases::contract_hashes(reference_matmul, attention, reference_conv), cases::golden_contract_hashes());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
}

// A bf16 A of [batch, m, k], `offset` elements into aligned memory.
OperandLayout layout_of(std::array<std::int64_t, 3> shape, std::array<std::int64_t, 3> strides, int offset = 0) {
  alignas(16) static std::array<std::uint16_t, 8> memory;
  const MatrixView a{&memory.at(offset), DType::bf16, strides[0], strides[1], strides[2]};
  return problem_of({.batch = shape[0], .m = shape[1], .k = shape[2], .a = a}).a;
}

TEST(ProblemOf, FindsTheContiguousAxis) {
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 16, 1}), (OperandLayout{DType::bf16, Contiguous::along_row, 16}));
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 1, 8}), (OperandLayout{DType::bf16, Contiguous::along_column, 16}));
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 32, 2}), (OperandLayout{DType::bf16, Contiguous::neither, 2}));
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 16, -1}).contiguous, Contiguous::neither);
  EXPECT_EQ(layout_of({1, 8, 1}, {0, 1, 1}).contiguous, Contiguous::along_column);
}

TEST(ProblemOf, FindsTheWidestVectorThatEveryRunAllows) {
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 16, 1}, 1).vector_bytes, 2);
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 16, 1}, 4).vector_bytes, 8);
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 18, 1}).vector_bytes, 4);
  EXPECT_EQ(layout_of({1, 8, 12}, {0, 16, 1}).vector_bytes, 8);
  EXPECT_EQ(layout_of({2, 8, 16}, {129, 16, 1}).vector_bytes, 2);
  EXPECT_EQ(layout_of({1, 8, 16}, {0, -16, 1}).vector_bytes, 2);
  EXPECT_EQ(layout_of({1, 8, 16}, {0, 0, 1}).vector_bytes, 2);
  // The stride of an axis of one element is never used.
  EXPECT_EQ(layout_of({1, 1, 16}, {3, 5, 1}).vector_bytes, 16);
}

TEST(ProblemOf, KeepsTypesButNotScalars) {
  MatmulCall call{.m = 2, .n = 3, .k = 4, .bias = MatrixView{.dtype = DType::f16}, .arithmetic = {.k_pieces = 4}};
  const MatmulProblem problem = problem_of(call);
  EXPECT_EQ(problem.bias, DType::f16);
  EXPECT_EQ(problem.c, std::nullopt);
  EXPECT_EQ(problem.arithmetic.k_pieces, 4);
  call.alpha = 2;
  EXPECT_EQ(problem_of(call), problem);
}

}  // namespace
}  // namespace samebit
