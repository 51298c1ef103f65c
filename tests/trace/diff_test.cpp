#include "replay/diff.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "ops/matmul_description.hpp"
#include "ops/observation.hpp"
#include "support/errors.hpp"
#include "trace/traced.hpp"

namespace samebit::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using enum TraceLevel;

/// One layer of a chain, before it runs.
struct Layer {
  Square weights;
  MatmulOptions options;
  const char* device = "cpu";
};

class Diff : public TraceTest {
 protected:
  static constexpr int middle = 4;

  /// Each layer's output is the next one's input.
  fs::path chain(TraceLevel level, const std::function<void(Layer&)>& plant = nullptr, int layers = 9) {
    return record(level, [&] {
      Square x, y;
      for (int index = 0; index < layers; ++index, std::swap(x, y)) {
        Layer layer{Square(static_cast<float>(index))};
        if (index == middle && plant) plant(layer);
        matmul(Device(layer.device), x.view(), layer.weights.view(), y.view(), layer.options);
      }
    });
  }

  static DiffReport diff(const fs::path& first, const fs::path& second, bool any_order = false) {
    TraceReader ours(map_file(first)), theirs(map_file(second));
    return diff_traces(ours, theirs, any_order);
  }

  /// The likeliest cause of a parting in the middle.
  static Difference parting(const fs::path& first, const fs::path& second) {
    const DiffReport report = diff(first, second);
    EXPECT_EQ(report.calls, middle);
    EXPECT_EQ(report.parting.value().first_call, middle);
    return report.parting.value().differences.at(0);
  }

  static void nudge(Layer& layer) { layer.weights.values[19] = std::nextafter(layer.weights.values[19], 9.0F); }
};

TEST_F(Diff, DeclaringWeightsConstantIsRecordedAndPartsNothing) {
  const fs::path declared = chain(tensors, [](Layer& layer) { layer.options.constant_weights = true; });
  EXPECT_FALSE(diff(chain(tensors), declared).parting);
  const Traced traced(declared);
  EXPECT_TRUE(TracedMatmul(traced.calls.at(middle)).options.constant_weights);
  EXPECT_FALSE(TracedMatmul(traced.calls.at(0)).options.constant_weights);
}

TEST_F(Diff, EqualRunsAgreeAtAnyLevels) {
  for (const TraceLevel level : {routes, hashes, tensors}) {
    const DiffReport report = diff(chain(tensors), chain(level));
    EXPECT_FALSE(report.parting || report.harmless);
    EXPECT_EQ(report.calls, 9);
    EXPECT_EQ(report.hashed_calls, level == routes ? 0 : 9);
  }
}

TEST_F(Diff, FindsOneBitOfAnInput) {
  const Difference by_hash = parting(chain(hashes), chain(tensors, nudge));
  EXPECT_EQ(by_hash.cause, Cause::inputs);
  EXPECT_THAT(by_hash.detail, HasSubstr("b has the hash"));
  const ElementDifference element = parting(chain(tensors), chain(tensors, nudge)).element.value();
  EXPECT_THAT(element.index, ElementsAre(2, 3));
  EXPECT_EQ(element.differing, 1);
}

TEST_F(Diff, FindsAScalarOrAContractEvenInRoutes) {
  for (const TraceLevel level : {routes, hashes}) {
    const Difference scalar = parting(chain(level), chain(level, [](Layer& layer) { layer.options.alpha = 0.5; }));
    EXPECT_EQ(scalar.cause, Cause::inputs);
    EXPECT_EQ(scalar.detail, "alpha is 1, against 0.5");
    const Difference contract =
        parting(chain(level), chain(level, [](Layer& layer) { layer.options.contract = "mma-hopper"; }));
    EXPECT_EQ(contract.cause, Cause::contract);
    EXPECT_EQ(contract.detail, "contract is fma, against mma-hopper");
  }
}

TEST_F(Diff, AnotherScheduleOrAContractWithTheSameBitsIsNoParting) {
  const auto harmless = [&](const std::function<void(Layer&)>& plant) {
    const DiffReport report = diff(chain(hashes), chain(hashes, plant));
    EXPECT_FALSE(report.parting);
    EXPECT_EQ(report.harmless.value().first_call, middle);
    return report.harmless.value().differences.at(0).cause;
  };
  EXPECT_EQ(harmless([](Layer& layer) { layer.device = "sim:sm_80"; }), Cause::schedule);
  EXPECT_EQ(harmless([](Layer& layer) { layer.options.contract = "fma+ftz"; }), Cause::contract);
}

TEST_F(Diff, FindsAnotherCallOrNone) {
  const std::vector<float> bias(Square::side);
  const auto add_bias = [&](Layer& layer) { layer.options.bias = Tensor(bias.data(), DType::f32, {Square::side}); };
  EXPECT_EQ(parting(chain(hashes), chain(hashes, add_bias)).cause, Cause::call);
  EXPECT_EQ(parting(chain(hashes), chain(hashes, nullptr, middle)).detail, "the second trace ends before this call");
  EXPECT_EQ(diff(chain(hashes, nullptr, middle), chain(hashes)).parting.value().second_call, middle);
}

TEST_F(Diff, BlamesTheDeviceWhenOnlyAnOutputDiffersInAnOpThatItDoesNotKnow) {
  const auto run = [&](float result) {
    return record(tensors, [&] {
      Square out;
      const auto describe = [&] { return CallDescription{"new_op", {}, {}, {{"y", out.view(), true}}}; };
      launch_call(context_of(Device("cpu")), nullptr, describe, [&] { out.values[9] = result; });
    });
  };
  const Difference found = diff(run(0.0F), run(-0.0F)).parting.value().differences.at(0);
  EXPECT_EQ(found.cause, Cause::outputs);
  EXPECT_THAT(found.detail, HasSubstr("y[1, 1] is 0x00000000 (0) in the first and 0x80000000 (-0) in the second"));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "no op 'new_op'", [&] { replay(run(1)); }));
}

TEST_F(Diff, PairsCallsByTheirInputsIfAsked) {
  const auto run = [&](const std::vector<float>& seeds) {
    return record(hashes, [&] {
      for (const float seed : seeds) multiply_once(seed);
    });
  };
  EXPECT_TRUE(diff(run({1, 2, 2, 3}), run({2, 3, 1, 2})).parting);
  EXPECT_FALSE(diff(run({1, 2, 2, 3}), run({2, 3, 1, 2}), true).parting);
  EXPECT_EQ(diff(run({1, 2, 2, 3}), run({2, 3, 1, 3}), true).parting.value().first_call, 2);
  EXPECT_EQ(diff(run({1, 2}), run({2, 3, 1}), true).parting.value().second_call, 1);
}

}  // namespace
}  // namespace samebit::test
