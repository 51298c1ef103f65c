#include "contract/conv.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <utility>

#include "contract/cases/conv_inputs.hpp"

namespace samebit {
namespace {

using cases::all_coordinates;
using cases::ConvInputs;
using cases::ConvOperand;
using cases::ConvRecipe;

float element_of(const ConvView& view, const ConvExtents& at) {
  return load_element(view.data, view.dtype, view.offset(at));
}

// Calls `visit` with the three elements that each product of a forward convolution joins, except in the padding.
template <class Visit>
void for_each_product(const ConvShape& shape, const Visit& visit) {
  const ConvAxis &down = shape.height, &across = shape.width;
  const std::int64_t channels = shape.channels / shape.groups, filters = shape.filters / shape.groups;
  const std::vector<ConvExtents> taps = all_coordinates({1, channels, down.kernel, across.kernel});
  for (const ConvExtents& y : all_coordinates(extents_of(shape, ConvTensor::y))) {
    for (const auto& [zero, c, r, s] : taps) {
      const std::int64_t h = y[2] * down.stride + r * down.dilation - down.padding;
      const std::int64_t w = y[3] * across.stride + s * across.dilation - across.padding;
      if (h < 0 || h >= down.input || w < 0 || w >= across.input) continue;
      visit(ByConvTensor<ConvExtents>{{y[0], y[1] / filters * channels + c, h, w}, {y[1], c, r, s}, y});
    }
  }
}

ConvRecipe random_recipe(ConvDirection direction, std::uint64_t seed) {
  ConvRecipe recipe{.direction = direction, .seed = seed};
  recipe.shape = cases::random_conv_shape(recipe.seed);
  for (const ConvTensor tensor : all_conv_tensors) {
    const std::uint32_t choice = cases::next_random(recipe.seed);
    if (choice % 2 == 0) recipe.tensors[tensor].order = cases::channels_last;
    if (tensor != result_of(direction)) recipe.tensors[tensor].dtype = static_cast<DType>(choice / 2 % 3);
  }
  return recipe;
}

// Each result is a derivative of the sum of x * weight * y over the products, so one loop gives all three.
TEST(ConvReference, IsWithinRoundingOfFloat64AndItsAdjoints) {
  struct Exact {
    double sum = 0, magnitudes = 0, terms = 0;
    void add(double term) { *this = {sum + term, magnitudes + std::abs(term), terms + 1}; }
  };
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    ConvRecipe recipe = random_recipe(all_conv_directions.at(seed % 3), seed);
    recipe.arithmetic.k_pieces = seed % 5 == 0 ? 2 : 1;
    if (seed % 2 == 0) recipe.bias = ConvOperand{.dtype = DType::f16, .steps = {-2, 1, 1, 1}};
    const ConvInputs inputs(recipe);
    const ConvCall& call = inputs.call();
    const ConvTensor result = result_of(call.direction);
    const ConvView& view = call.tensors[result];
    const std::vector<ConvExtents> coordinates = all_coordinates(extents_of(call.shape, result));
    std::vector<Exact> exact(coordinates.size());
    for_each_product(call.shape, [&](const ByConvTensor<ConvExtents>& at) {
      double product = 1;
      for (const ConvTensor tensor : all_conv_tensors) {
        if (tensor != result) product *= element_of(call.tensors[tensor], at[tensor]);
      }
      exact.at(view.offset(at[result])).add(product);
    });
    const std::vector<std::byte> computed = inputs.result_of(reference_conv);
    for (const ConvExtents& at : coordinates) {
      Exact& wanted = exact.at(view.offset(at));
      if (call.bias) wanted.add(element_of(*call.bias, {at[1]}));
      ASSERT_NEAR(load_element(computed.data(), DType::f32, view.offset(at)), wanted.sum,
                  (wanted.terms + 1) * wanted.magnitudes * 0x1p-24)
          << "seed " << seed;
    }
  }
}

// Along one axis, tap j of position i lies at first + i * step + j * tap_step.
struct Windows {
  std::int64_t positions, taps, step, tap_step, first;
};

// A dense matrix of [images, positions down, positions across] by [taps down, taps across, channels].
std::vector<float> im2col(const ConvCall& call, ConvTensor tensor, const Windows& down, const Windows& across) {
  const ConvExtents extents = extents_of(call.shape, tensor);
  std::vector<float> matrix;
  for (const ConvExtents& at : all_coordinates({1, extents[0], down.positions, across.positions})) {
    for (const auto& [zero, r, s, c] : all_coordinates({1, down.taps, across.taps, extents[1]})) {
      const std::int64_t h = down.first + at[2] * down.step + r * down.tap_step;
      const std::int64_t w = across.first + at[3] * across.step + s * across.tap_step;
      const bool inside = h >= 0 && h < extents[2] && w >= 0 && w < extents[3];
      matrix.push_back(inside ? element_of(call.tensors[tensor], {at[1], c, h, w}) : 0);
    }
  }
  return matrix;
}

// a b for dense matrices, of which `a` may be stored transposed. K is first filled with +0 as a convolution's is.
std::vector<std::byte> product_of(const std::vector<float>& a, bool a_is_transposed, std::vector<float> b,
                                  std::int64_t n, const Arithmetic& arithmetic) {
  const std::int64_t k = std::ssize(b) / n, m = std::ssize(a) / k;
  const std::int64_t filled = arithmetic.k_pieces == 1 ? k : round_up<std::int64_t>(k, 64 * arithmetic.k_pieces);
  std::vector<float> rows(m * filled);
  for (std::int64_t i = 0; i < m * k; ++i) rows[i / k * filled + i % k] = a[a_is_transposed ? i % k * m + i / k : i];
  b.resize(filled * n);
  std::vector<std::byte> out(m * n * sizeof(float));
  reference_matmul({.m = m,
                    .n = n,
                    .k = filled,
                    .a = {rows.data(), DType::f32, 0, filled, 1},
                    .b = {b.data(), DType::f32, 0, n, 1},
                    .out = {out.data(), DType::f32, 0, n, 1},
                    .arithmetic = arithmetic});
  return out;
}

// The elements in the order of these axes, the last fastest.
std::vector<float> reordered(const ConvView& view, const ConvExtents& extents, const cases::AxisOrder& order) {
  std::vector<float> values;
  for (const ConvExtents& at :
       all_coordinates({extents[order[0]], extents[order[1]], extents[order[2]], extents[order[3]]})) {
    values.push_back(load_element(view.data, view.dtype,
                                  at[0] * view.strides[order[0]] + at[1] * view.strides[order[1]] +
                                      at[2] * view.strides[order[2]] + at[3] * view.strides[order[3]]));
  }
  return values;
}

std::vector<std::byte> by_im2col(const ConvCall& call) {
  const ConvShape& shape = call.shape;
  const auto in_order = [&](ConvTensor tensor, const cases::AxisOrder& order) {
    return reordered(call.tensors[tensor], extents_of(shape, tensor), order);
  };
  if (call.direction == ConvDirection::grad_input) {
    // Without a stride, the taps walk backward over y.
    const auto backward = [](const ConvAxis& axis) {
      return Windows{axis.input, axis.kernel, 1, -axis.dilation, axis.padding};
    };
    return product_of(im2col(call, ConvTensor::y, backward(shape.height), backward(shape.width)), false,
                      in_order(ConvTensor::weight, {2, 3, 0, 1}), shape.channels, call.arithmetic);
  }
  const auto onward = [](const ConvAxis& axis) {
    return Windows{axis.output(), axis.kernel, axis.stride, axis.dilation, -axis.padding};
  };
  const bool is_forward = call.direction == ConvDirection::forward;
  return product_of(
      im2col(call, ConvTensor::x, onward(shape.height), onward(shape.width)), !is_forward,
      is_forward ? in_order(ConvTensor::weight, {2, 3, 1, 0}) : in_order(ConvTensor::y, cases::channels_last),
      shape.filters, call.arithmetic);
}

TEST(ConvReference, EqualsMatmulOnTheMatrixOfWindows) {
  std::uint64_t seed = 0;
  for (const ConvDirection direction : all_conv_directions) {
    const std::int64_t stride = direction == ConvDirection::grad_input ? 1 : 2;
    for (const Arithmetic& kind : cases::all_arithmetic()) {
      for (const int k_pieces : {1, 2, 4}) {
        ConvRecipe recipe{.direction = direction,
                          .shape = {2, 11, 12, 1, {4, 2, 1, 2, 2}, {11, 3, stride, 1}},
                          .arithmetic = {kind.contract, kind.operands, k_pieces},
                          .seed = ++seed};
        recipe.tensors[result_of(direction)].order =
            direction == ConvDirection::grad_weight ? cases::AxisOrder{2, 3, 1, 0} : cases::channels_last;
        const ConvInputs inputs(recipe);
        EXPECT_TRUE(inputs.result_of(reference_conv) == by_im2col(inputs.call()))
            << name_of(direction) << ' ' << name_of(kind.contract) << ' ' << name_of(kind.operands) << ' ' << k_pieces;
      }
    }
  }
}

using TapAndPosition = std::pair<std::int64_t, std::int64_t>;

// The taps and the positions in y, inside it or not, that meet a coordinate of x.
std::vector<TapAndPosition> search_for_taps(const ConvAxis& axis, std::int64_t coordinate) {
  std::vector<TapAndPosition> found;
  for (std::int64_t tap = 0; tap < axis.kernel; ++tap) {
    for (std::int64_t position = -axis.reach(); position <= coordinate + axis.padding; ++position) {
      if (position * axis.stride + tap * axis.dilation - axis.padding == coordinate) found.emplace_back(tap, position);
    }
  }
  return found;
}

TEST(GradientTaps, AreThoseThatASearchFinds) {
  for (const auto& [kernel, stride, padding, dilation] : all_coordinates({7, 7, 5, 7})) {
    const ConvAxis axis{50, kernel + 1, stride + 1, padding, dilation + 1};
    for (std::int64_t coordinate = 0; coordinate < 2 * axis.stride; ++coordinate) {
      const GradientTaps taps(axis, coordinate % axis.stride);
      std::vector<TapAndPosition> visited;
      for (std::int64_t j = 0; j < taps.count; ++j) {
        visited.emplace_back(taps.first + j * taps.step, coordinate / axis.stride + taps.shift - j * taps.back);
      }
      ASSERT_EQ(visited, search_for_taps(axis, coordinate))
          << axis.kernel << " taps, stride " << axis.stride << ", padding " << axis.padding << ", dilation "
          << axis.dilation;
    }
  }
}

// Under a matrix unit, a tap of zeros would move the later products into other blocks.
TEST(ConvReference, SkipsTheTapsOfAStridedGradientThatFallBetweenOutputs) {
  const ConvInputs inputs({.direction = ConvDirection::grad_input,
                           .shape = {1, 1, 5, 1, {9, 5, 2, 1}, {14, 6, 3, 2, 2}},
                           .arithmetic = {Contract::mma_ampere, Format::tf32}});
  const ConvCall& call = inputs.call();
  const ConvExtents y = extents_of(call.shape, ConvTensor::y);
  for (const ConvExtents& at : all_coordinates(extents_of(call.shape, ConvTensor::x))) {
    std::vector<float> gradients, weights;
    for (const auto& [r, p] : search_for_taps(call.shape.height, at[2])) {
      for (const auto& [s, q] : search_for_taps(call.shape.width, at[3])) {
        for (std::int64_t filter = 0; filter < y[1]; ++filter) {
          const bool inside = p >= 0 && p < y[2] && q >= 0 && q < y[3];
          gradients.push_back(inside ? round_to(Format::tf32, element_of(call.tensors.y, {0, filter, p, q})) : 0);
          weights.push_back(round_to(Format::tf32, element_of(call.tensors.weight, {filter, 0, r, s})));
        }
      }
    }
    const float sum = dot(call.arithmetic, gradients.data(), weights.data(), std::ssize(weights));
    EXPECT_EQ(reference_element(call, at), bits_of(sum)) << at[2] << ", " << at[3];
  }
}

constexpr float infinite = std::numeric_limits<float>::infinity();
constexpr std::uint32_t plus_infinity = 0x7F800000, the_nan = 0x7FFFFFFF;

// The result's bits for one row of one channel.
std::vector<std::uint32_t> along_a_row(ConvDirection direction, const ConvAxis& axis,
                                       ByConvTensor<std::vector<float>> rows) {
  ConvCall call{.direction = direction, .shape = {.width = axis}};
  std::vector<std::uint32_t> result(extents_of(call.shape, result_of(direction))[3]);
  for (const ConvTensor tensor : all_conv_tensors)
    call.tensors[tensor] = {rows[tensor].data(), DType::f32, {0, 0, 0, 1}};
  call.tensors[result_of(direction)].data = result.data();
  reference_conv(call);
  return result;
}

TEST(ConvReference, MultipliesThePadding) {
  const ConvAxis axis{3, 3, 1, 1};
  EXPECT_EQ(along_a_row(ConvDirection::forward, axis, {.x = {1, 1, 1}, .weight = {infinite, 1, 1}}),
            (std::vector{the_nan, plus_infinity, plus_infinity}));
  EXPECT_EQ(along_a_row(ConvDirection::grad_input, axis, {.weight = {infinite, 1, 1}, .y = {1, 1, 1}}),
            (std::vector{plus_infinity, plus_infinity, the_nan}));
  EXPECT_EQ(along_a_row(ConvDirection::grad_weight, axis, {.x = {1, 1, 1}, .y = {infinite, 1, 1}}),
            (std::vector{the_nan, plus_infinity, plus_infinity}));
}

TEST(ConvReference, DoesNotMultiplyASkippedTap) {
  EXPECT_EQ(along_a_row(ConvDirection::grad_input, {5, 2, 3}, {.weight = {infinite, 2}, .y = {1, 3}}),
            (std::vector{plus_infinity, bits_of(2.0F), 0U, plus_infinity, bits_of(6.0F)}));
}

TEST(DefaultKPieces, CutOnlyAWeightGradientAndOnlyWhileThePiecesAreFewAndLong) {
  const auto pieces = [](std::int64_t images, std::int64_t channels, std::int64_t side, std::int64_t groups = 1) {
    const ConvShape shape{images, channels, channels, groups, {side, 3, 1, 1}, {side, 3, 1, 1}};
    EXPECT_EQ(default_k_pieces(ConvDirection::forward, shape), 1);
    EXPECT_EQ(default_k_pieces(ConvDirection::grad_input, shape), 1);
    return default_k_pieces(ConvDirection::grad_weight, shape);
  };
  EXPECT_EQ(pieces(32, 64, 56), 32);
  EXPECT_EQ(pieces(32, 128, 28), 8);
  EXPECT_EQ(pieces(32, 256, 14), 2);
  EXPECT_EQ(pieces(32, 512, 7), 1);
  EXPECT_EQ(pieces(32, 1024, 56), 1);
  EXPECT_EQ(pieces(32, 1024, 56, 1024), 64);
  EXPECT_EQ(pieces(1, 8, 1), 1);
  EXPECT_EQ(pieces(511, 8, 1), 1);
  EXPECT_EQ(pieces(512, 8, 1), 2);
}

// A bf16 x, `offset` elements into aligned memory.
ConvLayout x_layout(const ConvExtents& extents, const ConvExtents& strides, std::int64_t groups = 1, int offset = 0) {
  alignas(16) static std::array<std::uint16_t, 8> memory;
  const ConvShape shape{extents[0], extents[1], groups, groups, {extents[2]}, {extents[3]}};
  return problem_of({.shape = shape, .tensors = {.x = {&memory.at(offset), DType::bf16, strides}}}).layouts.x;
}

TEST(ConvProblemOf, FindsTheOrderAndWhatJoins) {
  using enum ConvOrder;
  const ConvExtents extents{2, 16, 4, 6};
  EXPECT_EQ(x_layout(extents, {384, 1, 96, 16}), (ConvLayout{DType::bf16, channels_last, 16, true, true}));
  EXPECT_EQ(x_layout(extents, {400, 1, 96, 16}), (ConvLayout{DType::bf16, channels_last, 16, true, false}));
  EXPECT_EQ(x_layout(extents, {448, 1, 112, 16}), (ConvLayout{DType::bf16, channels_last, 16, false, false}));
  EXPECT_EQ(x_layout(extents, {384, 24, 6, 1}), (ConvLayout{DType::bf16, channels_first, 16, true, false}));
  EXPECT_EQ(x_layout(extents, {512, 32, 8, 1}), (ConvLayout{DType::bf16, channels_first, 2, false, false}));
  EXPECT_EQ(x_layout(extents, {768, 48, 12, 2}), (ConvLayout{DType::bf16, neither, 2, true, false}));
}

TEST(ConvProblemOf, IgnoresTheStridesOfAxesWithOneElement) {
  EXPECT_EQ(x_layout({1, 16, 1, 6}, {-3, 1, 7, 16}), ConvLayout{DType::bf16});
  EXPECT_EQ(x_layout({2, 16, 1, 1}, {16, 1, 5, 3}), ConvLayout{DType::bf16});
  EXPECT_EQ(x_layout({2, 1, 8, 1}, {8, 1, 1, 9}),
            (ConvLayout{DType::bf16, ConvOrder::channels_first, 16, true, false}));
}

TEST(ConvProblemOf, FindsTheWidestVectorThatDividesEverything) {
  const ConvExtents extents{2, 16, 4, 6}, last{384, 1, 96, 16};
  EXPECT_EQ(x_layout(extents, last, 4).vector_bytes, 8);
  EXPECT_EQ(x_layout(extents, last, 1, 2).vector_bytes, 4);
  EXPECT_EQ(x_layout(extents, {480, 1, 120, 20}).vector_bytes, 8);
  EXPECT_EQ(x_layout(extents, {-384, 1, 96, 16}).vector_bytes, 2);
  EXPECT_EQ(x_layout(extents, {0, 1, 96, 16}).vector_bytes, 2);
  EXPECT_EQ(x_layout({2, 16, 7, 7}, {784, 49, 7, 1}).vector_bytes, 2);
}

}  // namespace
}  // namespace samebit
