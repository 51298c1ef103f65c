#include <gmock/gmock.h>

#include <cmath>

#include "replay/diff.hpp"
#include "trace/traced.hpp"

namespace samebit::test {
namespace {

/// One channels-last layer, forward and backward.
struct TrainingStep {
  static constexpr std::int64_t images = 3, x_image = 4 * 5 * 6, y_image = 6 * 3 * 4, weights = 6 * 2 * 3 * 2;

  TrainingStep() {
    float seed = 0;
    for (std::vector<float>* values : {&x, &weight, &bias}) {
      for (float& value : *values) value = std::sin(++seed);
    }
  }

  static Tensor inputs(const std::vector<float>& values) {
    return {values.data(), DType::f32, {images, 4, 5, 6}, {x_image, 1, 24, 4}};
  }
  static Tensor filters(const std::vector<float>& values) { return {values.data(), DType::f32, {6, 2, 3, 2}}; }

  void run(const char* name = "cpu") const {
    const Device device(name);
    const Tensor outputs(y.data(), DType::f32, {images, 6, 3, 4}, {y_image, 1, 24, 6});
    conv2d(device, inputs(x), filters(weight), outputs, options);
    conv2d_grad_input(device, outputs, filters(weight), inputs(grad_x), options);
    conv2d_grad_weight(device, inputs(x), outputs, filters(grad_weight), options);
  }

  std::vector<float> x = std::vector<float>(images * x_image), grad_x = x, y = std::vector<float>(images * y_image);
  std::vector<float> weight = std::vector<float>(weights), grad_weight = weight, bias = std::vector<float>(6);
  ConvOptions options{.stride = {2, 1},
                      .padding = {1, 0},
                      .dilation = {1, 2},
                      .groups = 2,
                      .bias = Tensor(bias.data(), DType::f32, {6})};
};

class ConvTrace : public TraceTest {
 protected:
  DiffReport diff(const TrainingStep& ours, const TrainingStep& theirs, const char* their_device = "cpu") {
    TraceReader first(map_file(record(TraceLevel::tensors, [&] { ours.run(); })));
    TraceReader second(map_file(record(TraceLevel::tensors, [&] { theirs.run(their_device); })));
    return diff_traces(first, second);
  }

  TrainingStep step;
};

TEST_F(ConvTrace, AGpusCallsReplayOnTheCpu) {
  step.options.contract = "mma-hopper";
  step.options.k_pieces = 2;
  const auto path = record(TraceLevel::tensors, [&] { step.run("sim:sm_90a"); });
  const Traced traced(path);
  const TracedCall& last = traced.calls.at(2);
  EXPECT_EQ(last.op, "conv2d_grad_weight");
  EXPECT_EQ(last.setting("operands").value, "tf32");
  EXPECT_EQ(last.setting("stride").value, "2x1");
  EXPECT_EQ(last.find_tensor("bias"), nullptr);
  const ReplayReport report = replay(path);
  EXPECT_FALSE(report.mismatch);
  EXPECT_EQ(report.compared_elements, std::ssize(step.y) + std::ssize(step.x) + TrainingStep::weights);
}

TEST_F(ConvTrace, AReplayMayPickImagesButNotForAWeightGradient) {
  const ReplayReport report = replay(record(TraceLevel::tensors, [&] { step.run(); }), "cpu", {.rows = 1});
  EXPECT_FALSE(report.mismatch);
  EXPECT_EQ(report.compared_elements, TrainingStep::y_image + TrainingStep::x_image + TrainingStep::weights);
}

TEST_F(ConvTrace, TwoDevicesAgreeUntilAWeightChanges) {
  TrainingStep other;
  const DiffReport same = diff(step, other, "sim:sm_80");
  EXPECT_FALSE(same.parting);
  EXPECT_EQ(same.hashed_calls, 3);

  other.weight[13] = 0;
  const Difference first = diff(step, other).parting.value().differences.at(0);
  EXPECT_EQ(first.cause, Cause::inputs);
  EXPECT_THAT(first.detail, testing::StartsWith("weight[1, 0, 0, 1] is"));
}

TEST_F(ConvTrace, AGuardsDigestFollowsTheSettingsAndNotTheValues) {
  for (const char* device : {"cpu", "sim:sm_90a"}) {
    TrainingStep guarded;
    const auto digest = [&] {
      GraphGuard guard(Device(device), nullptr);
      guarded.run(device);
      guard.end_capture();
      return guard.digest(DigestForm::pointers);
    };
    const std::string first = digest();
    ++guarded.x[0];
    EXPECT_EQ(digest(), first) << device;
    // Every tensor keeps its shape.
    guarded.options.padding[0] = 2;
    guarded.options.dilation[0] = 2;
    EXPECT_NE(digest(), first) << device;
  }
}

}  // namespace
}  // namespace samebit::test
