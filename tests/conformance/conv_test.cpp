#include "conformance/conv.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "ops/context.hpp"

namespace samebit::test {
namespace {

constexpr DType f32 = DType::f32, f16 = DType::f16, bf16 = DType::bf16;
constexpr bool nhwc = true, nchw = false;
using CaseList = std::vector<ConvCase>;

// A shape is {N, C, O, groups, height, width}, and an axis {input, kernel, stride, padding, dilation}.

/// Its channels fill no vector.
constexpr ConvShape ragged{2, 6, 10, 2, {7, 3, 2, 1}, {9, 2, 1, 1, 2}};
/// Its channels, and its planes of x and y, fill whole vectors.
constexpr ConvShape aligned{2, 16, 24, 1, {6, 3, 1, 1}, {8, 3, 2, 1}};

CaseList in_each_direction(const CaseList& cases) {
  CaseList all;
  for (ConvCase spec : cases) {
    for (const ConvDirection direction : all_conv_directions) {
      spec.direction = direction;
      all.push_back(spec);
    }
  }
  return all;
}

/// The matrix unit and fma, in each of the two orders.
CaseList in_both_units_and_orders(const std::vector<ConvShape>& shapes) {
  CaseList cases;
  for (const ConvShape& shape : shapes) {
    const ConvCase spec{shape};
    append(cases, {spec.as(bf16, nhwc), spec.as(f32, nchw), spec.as(bf16, nchw), spec.as(f32, nhwc)});
  }
  return in_each_direction(cases);
}

/// It draws on the generator's own numbers, which unlike a distribution's are the same in every standard library.
class RandomCases {
 public:
  ConvCase next() {
    const std::int64_t groups = one_of({1, 1, 1, 2, 3});
    const auto channels = [&] { return groups * one_of({1, 2, 3, 5, 8, 8, 16, 19, 32}); };
    ConvCase spec{{one_of({1, 2, 3}), channels(), channels(), groups, axis(), axis()}};
    spec = spec.as(one_of({f32, f32, f16, bf16, bf16}), one_of({nhwc, nchw}));
    spec.placements.weight.channels_last = one_of({nhwc, nchw});
    if (one_of({false, true})) spec.bias = Placement{one_of({f32, f16, bf16})};
    spec.k_pieces = one_of({0, 0, 0, 1, 2, 4});
    spec.workspace = one_of({false, true});
    return spec;
  }

 private:
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  ConvAxis axis() {
    ConvAxis axis{1, one_of({1, 2, 3, 3, 5}), one_of({1, 1, 2, 3}), one_of({0, 0, 1, 2, 3}), one_of({1, 1, 2, 3})};
    axis.input = std::max<std::int64_t>(axis.reach() + 1 - 2 * axis.padding, 1) + one_of({0, 1, 2, 4, 5, 7, 10});
    return axis;
  }

  std::mt19937 random_{1};
};

TEST(ConvHarness, SeesAResultThatIsUnwrittenOrOneBitOff) {
  const Device cpu("cpu");
  for (const ConvCase& spec : in_each_direction({{ragged}})) {
    ConvTrial trial(cpu, spec);
    trial.compute_expected();
    const PlacedConv placed(trial, context_of(cpu).backend());
    const GuardedTensor& expected = trial.stored(result_of(spec.direction));
    const std::size_t elements = trial.result_in(expected.bytes()).size();
    EXPECT_THAT(placed.difference(), testing::HasSubstr(fmt::format("({} unwritten)", elements)));
    placed.run();
    EXPECT_EQ(placed.difference(), "");
    trial.tensors.at(static_cast<int>(result_of(spec.direction))).set(1, 0, 2, expected.get(1, 0, 2) ^ 1);
    EXPECT_THAT(placed.difference(), testing::StartsWith("1 of "));
  }
}

TEST_P(ConvBasics, RandomShapesGiveTheReferencesBits) {
  Cases cases(on_cpu() ? 120 : 32);
  std::ranges::generate(cases, [random = RandomCases()]() mutable { return random.next(); });
  check(in_each_direction(cases));
}

TEST_P(ConvBasics, PaddingIsMultipliedEvenByInfinity) {
  const auto infinite_corner = [](ConvTensor tensor, GuardedTensor& values) {
    if (tensor != ConvTensor::x) values.set(0, 0, 0, encode(values.dtype(), std::numeric_limits<float>::infinity()));
  };
  // In each direction the first tap meets both padding and real elements.
  Cases cases = in_both_units_and_orders({{2, 32, 32, 1, {5, 3, 2, 1}, {6, 3, 1, 1}}});
  for (ConvCase& spec : cases) {
    spec.alter = infinite_corner;
    ConvTrial trial(device(), spec);
    trial.compute_expected();
    const GuardedTensor& result = trial.stored(result_of(spec.direction));
    std::set<int> classes;
    for (const std::uint32_t bits : trial.result_in(result.bytes()))
      classes.insert(std::fpclassify(decode(result.dtype(), bits)));
    EXPECT_TRUE(classes.contains(FP_NAN) && classes.contains(FP_INFINITE) && classes.contains(FP_NORMAL))
        << trial.text();
  }
  check(cases);
}

TEST_P(Conv, UnusualKernelsWork) {
  check(in_both_units_and_orders({
      {2, 3, 16, 1, {14, 7, 2, 3}, {12, 7, 2, 3}},  // ResNet's first layer.
      {3, 24, 40, 1, {4}, {6}},                     // 1x1.
      {1, 1, 1, 1, {1}, {1}},
      {2, 8, 5, 1, {3, 5, 1, 1}, {4, 4, 2, 3, 3}},      // As large as the padded input.
      {2, 8, 8, 1, {3, 2, 1, 3}, {2, 1, 2, 4}},         // The padding is larger.
      {2, 8, 8, 1, {9, 2, 3}, {10, 1, 4, 1}},           // So is the stride: some of x meets no tap.
      {2, 8, 8, 1, {9, 3, 2, 1, 2}, {13, 3, 4, 0, 2}},  // Stride and dilation share a factor.
      {2, 8, 8, 1, {2, 1, 5}, {1, 3, 2, 1}},            // The stride is larger than the input.
  }));
}

TEST_P(Conv, GroupsAndAwkwardWidthsWork) {
  // Dividing by these widths through an f32 reciprocal is off by one.
  check(in_both_units_and_orders({
      {2, 3, 8, 1, {4, 3, 1, 1}, {41, 3, 1, 1}},
      {2, 8, 4, 1, {5, 1, 2}, {47, 3, 1, 1}},
      {2, 4, 8, 1, {3, 2}, {110, 3, 2, 1}},  // y is 55 wide.
      {3, 2, 3, 1, {55, 2}, {55}},
      {2, 12, 12, 12, {7, 3, 2, 1}, {6, 3, 1, 1}},  // Depthwise.
      {2, 5, 15, 5, {6, 3, 1, 2, 2}, {5, 2}},       // With three filters for each channel.
      {2, 32, 64, 4, {5, 3, 1, 1}, {7, 3, 2, 1}},
  }));
}

TEST_P(Conv, EveryMixOfTypesWorks) {
  const auto mixed = [](DType x, DType weight, DType y, bool channels_last, Compute compute = Compute::as_stored) {
    return ConvCase{.shape = aligned,
                    .placements = {{channels_last, {x}}, {channels_last, {weight}}, {channels_last, {y}}},
                    .bias = Placement{weight},
                    .compute = compute,
                    .values = compute == Compute::as_stored ? Values::ordinary : Values::ties};
  };
  check(in_each_direction({mixed(f16, f16, f16, nhwc), mixed(f16, f16, f32, nchw), mixed(bf16, f32, bf16, nhwc),
                           mixed(f32, bf16, f16, nchw), mixed(f32, f32, f32, nhwc, Compute::tf32),
                           mixed(f32, f32, f32, nchw, Compute::tf32), mixed(f32, f32, bf16, nhwc, Compute::bf16),
                           mixed(bf16, f32, f32, nchw, Compute::f16)}));
}

TEST_P(Conv, EveryContractOfTheDeviceWorksOnExtremeValues) {
  Cases cases;
  for (const ContractOffer& offer : contract_offers(context_of(device()))) {
    if (!offer.refusal.empty() || std::ranges::count(offer.lacking, Format::bf16) > 0) continue;
    for (const Values values : all_values) {
      // An f32 result hides none of a sum's bits.
      for (ConvCase spec : in_each_direction({{.shape = ragged, .bias = Placement{}, .values = values}})) {
        spec.contract = name_of(offer.contract);
        spec.placements[result_of(spec.direction)].stored.dtype = f32;
        cases.push_back(spec);
      }
    }
  }
  check(cases);
}

TEST_P(Conv, AnyStridesGiveTheSameBits) {
  const Placement shifted{.offset = 1}, backwards{.step = -2, .run_order = -1, .batch_order = -1};
  const std::vector<ConvPlacement> placements{{nhwc, {}, {0, 8}}, {nhwc, {}, {1, 0, 2, 3}},     {nhwc, {}, {0, 2, 1}},
                                              {nchw, {}, {0, 3}}, {nchw, {}, {0, 0, 1, 1}},     {nhwc, shifted},
                                              {nchw, shifted},    {nchw, {.transposed = true}}, {nhwc, backwards},
                                              {nchw, backwards},  {nhwc, {.batch_order = -1}}};
  Cases cases;
  for (std::size_t i = 0; i < placements.size(); ++i) {
    ConvCase alike{aligned}, unlike{.shape = aligned, .bias = i % 2 == 0 ? shifted : backwards};
    for (const ConvTensor tensor : all_conv_tensors) {
      alike.placements[tensor] = placements[i];
      unlike.placements[tensor] = placements[(i + 4 * static_cast<std::size_t>(tensor)) % placements.size()];
      unlike.placements[tensor].stored.dtype = f32;
    }
    append(cases, in_each_direction({alike, unlike}));
  }
  // Only inputs can be broadcast.
  for (const Placement& broadcast : {Placement{.step = 0}, {.run_order = 0}, {.batch_order = 0}}) {
    for (ConvCase spec : in_both_units_and_orders({aligned})) {
      spec.bias = Placement{.step = 0};
      Placement& input = spec.placements[spec.inputs().at(cases.size() % 2)].stored;
      input = {input.dtype, false, broadcast.step, 0, broadcast.run_order, broadcast.batch_order};
      cases.push_back(spec);
    }
  }
  check(cases);
}

TEST_P(Conv, PiecesGiveTheSameBitsWithAndWithoutAWorkspace) {
  // Its weight gradient has two pieces by default. With 64, most are empty.
  const ConvShape shape{4, 32, 32, 2, {12, 3, 1, 1}, {23, 3, 2, 1}};
  ASSERT_EQ(default_k_pieces(ConvDirection::grad_weight, shape), 2);
  Cases cases;
  for (const int k_pieces : {64, 4, 0}) {
    ConvCase spec{.shape = k_pieces == 64 ? ragged : shape, .bias = Placement{}, .k_pieces = k_pieces};
    for (const bool workspace : {false, true}) {
      spec.workspace = workspace;
      append(cases, {spec.as(bf16, nhwc), spec.as(f32, nchw)});
    }
  }
  check(in_each_direction(cases));
}

/// It has more than one of the largest tiles, none of them ending with a row or an image.
constexpr ConvShape layer{3, 64, 64, 1, {10, 3, 1, 1}, {11, 2, 1, 1}};

TEST_P(Conv, EveryKindOfScheduleWorksOnTheMatrixUnit) {
  Cases cases = in_each_direction({{.shape = layer, .bias = Placement{}}});
  cases.back().k_pieces = 2;
  check(cases, Schedules::each_kind);
}

TEST_P(Conv, EveryKindOfScheduleWorksWithFma) {
  Cases cases = in_each_direction({ConvCase{.shape = aligned, .bias = Placement{}}.as(f32, nchw)});
  cases.back().k_pieces = 2;
  check(cases, Schedules::each_kind);
}

TEST_P(ConvCandidates, AllGiveTheReferencesBits) {
  const ConvShape shape{2, 32, 32, 1, {6, 2, 1, 1}, {11, 2, 2}};
  check(in_each_direction({{shape}, ConvCase{shape}.as(f32, nchw)}), Schedules::all);
}

TEST_P(ConvIm2col, TilesCrossRowsAndImages) {
  check(in_each_direction({
            {{3, 64, 64, 1, {9, 3, 1, 1}, {11, 3, 1, 1}}},
            {{25, 64, 32, 1, {2, 3, 1, 1}, {3, 3, 1, 1}}},  // Many images in a tile.
            {{1, 32, 64, 1, {2, 2, 1, 1}, {141, 3}}},       // Several tiles in a row.
            {{3, 128, 128, 1, {7}, {7}}},
            {{5, 64, 128, 1, {9, 1, 2}, {12, 1, 2}}},
        }),
        Schedules::tma);
}

TEST_P(ConvIm2col, EachAxisHasItsOwnStridePaddingAndDilation) {
  check(in_each_direction({
            {{3, 32, 64, 1, {13, 3, 2, 1}, {10, 2, 1, 0, 2}}},
            {{2, 128, 32, 1, {8, 2, 1, 2, 3}, {17, 3, 3, 1}}},
            {{3, 64, 64, 1, {9, 2, 1, 0, 3}, {7, 3, 1, 3, 2}}},
            {{3, 32, 32, 1, {5, 2, 1, 3}, {6, 1, 1, 2}}},  // The padding is larger than the kernel.
            {{2, 64, 64, 1, {12, 3, 2}, {14, 3, 2, 1}}},   // The last row meets no tap.
        }),
        Schedules::tma);
}

TEST_P(ConvIm2col, GroupsSlicesAndOtherTypesWork) {
  const ConvShape shape{3, 64, 64, 1, {6, 2, 1, 1}, {9, 3, 1, 1}};
  const ConvPlacement sliced{nhwc, {}, {0, 8, 1, 2}};
  Cases cases = in_each_direction({
      {{4, 128, 64, 2, {7, 1, 2}, {9, 3, 1, 2, 2}}},
      {.shape = {2, 96, 192, 3, {6, 3, 1, 1}, {13, 2}}, .bias = Placement{}},
      {.shape = shape, .placements = {sliced, {nhwc, {}, {0, 8}}, sliced}},
      ConvCase{.shape = shape, .k_pieces = 4, .values = Values::special}.as(f16, nhwc),
  });
  // The gradients would need wgmma to transpose an operand, which it does only in 16 bits.
  cases.push_back(ConvCase{.shape = shape, .compute = Compute::tf32, .values = Values::ties}.as(f32, nhwc));
  check(cases, Schedules::tma);
}

// A tensor map holds a stride up to 8, corners up to 127 from the tensor's, and taps up to 255.
constexpr ConvAxis plain{5, 2, 1, 1};

TEST_P(ConvIm2col, WindowsAtItsLimitsWork) {
  check(in_each_direction({{{2, 64, 64, 1, {26, 2, 8}, plain}}, {{1, 64, 32, 1, plain, {131, 3, 1, 127, 127}}}}),
        Schedules::tma);
}

TEST_P(ConvIm2col, WindowsPastItsLimitsAreLoadedInAnotherWay) {
  check(in_each_direction({{{2, 64, 64, 1, plain, {29, 2, 9}}}, {{1, 32, 64, 1, {131, 3, 1, 128, 128}, plain}}}));
}

/// The first image's values move to `place`, and the other images are NaN.
ConvCase among_nans(ConvCase spec, std::int64_t images, std::int64_t place) {
  spec.shape.images = images;
  spec.alter = [=](ConvTensor tensor, GuardedTensor& values) {
    if (tensor == ConvTensor::weight) return;
    const std::span bytes = values.bytes();
    const std::vector first(bytes.begin(), bytes.begin() + std::ssize(bytes) / images);
    std::ranges::fill(bytes, poison);
    std::ranges::copy(first, bytes.begin() + place * std::ssize(first));
  };
  return spec;
}

TEST_P(Conv, AnImageDoesNotDependOnItsBatch) {
  const std::int64_t many = emulates_a_gpu() ? 7 : 257;
  const std::vector<std::pair<std::int64_t, std::int64_t>> batches{{1, 0}, {2, 0}, {many, many / 2}, {many, many - 1}};
  const ConvCase base{{1, 32, 32, 1, {5, 3, 1, 1}, {7, 3, 2, 1}}};
  Cases cases;
  for (const ConvCase& spec : in_each_direction({base, base.as(f32, nchw)})) {
    if (spec.direction == ConvDirection::grad_weight) continue;
    for (const auto& [images, place] : batches) cases.push_back(among_nans(spec, images, place));
  }
  const auto results = results_on(device(), cases);
  Cases alone;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto [images, place] = batches[i % batches.size()];
    const std::vector<std::uint32_t>& expected = results[i - i % batches.size()];
    EXPECT_TRUE(std::ranges::equal(std::span(results[i]).subspan(place * expected.size(), expected.size()), expected))
        << "image " << place << " of " << ConvTrial(device(), cases[i]).text();
    if (images == 1) alone.push_back(cases[i]);
  }
  check(alone);
}

TEST_P(Conv, TheCpuReproducesARealLayer) {
  // On a GPU it has more tiles than multiprocessors, so that a persistent block takes several.
  const ConvShape large{on_gpu() ? 12 : 1, 64, 64, 1, {56, 3, 1, 1}, {56, on_gpu() ? 3 : 1, 1, on_gpu() ? 1 : 0}};
  ConvShape strided = emulates_a_gpu() ? aligned : large;
  strided.height.stride = strided.width.stride = 2;
  Cases cases = in_each_direction({{emulates_a_gpu() ? aligned : large}, ConvCase{strided}.as(f32, nchw)});
  for (ConvCase& spec : cases) spec.contract = name_of(ConvTrial(device(), spec).arithmetic.contract);
  // On the CPU itself, the reference stands in for another device.
  if (on_cpu()) {
    check(cases);
    return;
  }
  const auto found = results_on(device(), cases), replayed = results_on(Device("cpu"), cases);
  for (std::size_t i = 0; i < cases.size(); ++i)
    EXPECT_TRUE(found[i] == replayed[i]) << ConvTrial(device(), cases[i]).text();
}

}  // namespace
}  // namespace samebit::test
