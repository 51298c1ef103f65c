// A caller's own kernels on real devices. Calls of matmul stand for them.
#include "samebit/variants.hpp"

#include <algorithm>

#include "backends/cuda/gpu.hpp"
#include "conformance/conformance.hpp"
#include "support/environment.hpp"

namespace samebit::test {
namespace {

constexpr std::int64_t m = 64, n = 256, k = 512;
const TuneOptions patient{.budget_seconds = 120};

class OwnKernels : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    if (light()) GTEST_SKIP() << "takes minutes on software, so it is in the slow run";
    tuning_.emplace(GetParam().name, DeviceOptions{folder_.path(), Mode::first_use, patient});
    std::vector<float> values((m + 1 + n) * k);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = 1.0F / static_cast<float>(1 + i % 97);
    inputs_ = backend().allocate(values.size() * sizeof(float));
    backend().upload(inputs_.get(), values.data(), values.size() * sizeof(float));
    output_ = backend().allocate(output_bytes);
    product(1)(out(), stream());
    expected = take_output();
  }

  [[nodiscard]] Variants variants() const { return {tuning_.value(), "product"}; }
  [[nodiscard]] Tensor out() const { return {output_.get(), DType::f32, {m, n}}; }
  [[nodiscard]] Stream stream() const { return backend().own_stream(); }

  [[nodiscard]] Variants::Kernel product(int repeats, std::int64_t rows = m, int k_pieces = 1) const {
    return [=, this](const Tensor& to, Stream on) {
      const Tensor b(inputs_.get(), DType::f32, {k, n});
      const Tensor a(inputs_.get() + k * n * sizeof(float), DType::f32, {rows, k});
      for (int i = 0; i < repeats; ++i) {
        matmul(device(), a, b, Tensor(to.data(), DType::f32, {rows, n}), {.k_pieces = k_pieces, .stream = on});
      }
    };
  }

  /// A software GPU on a busy host would spend the search's whole budget on 32.
  [[nodiscard]] Variants::Kernel slow_product() const { return product(emulates_a_gpu() ? 8 : 32); }

  /// It leaves zeros behind.
  std::vector<std::byte> take_output() {
    std::vector<std::byte> bytes(output_bytes);
    backend().synchronize(stream());
    backend().download(bytes.data(), output_.get(), bytes.size());
    backend().fill(output_.get(), std::byte{0}, output_bytes);
    return bytes;
  }

  std::vector<std::byte> expected;

 private:
  static constexpr std::size_t output_bytes = m * n * sizeof(float);

  TemporaryFolder folder_;
  std::optional<Device> tuning_;
  Buffer inputs_;
  Buffer output_;
};

TEST_P(OwnKernels, TheFastestVariantWithTheReferencesBitsWins) {
  Variants all = variants();
  all.add("slow", product(16)).add("reorders", product(1, m, 2)).add("skips", product(1, m - 1));
  all.add("overruns", product(1, m + 1)).add("throws", product(1, m, 3)).add("fast", product(1));
  const VariantResult first = all.run(out(), stream());
  std::vector<Verdict> verdicts(first.timings.size());
  std::ranges::transform(first.timings, verdicts.begin(), &VariantTiming::verdict);
  using enum Verdict;
  EXPECT_EQ(verdicts, (std::vector{eliminated, wrong_output, wrong_output, wrong_output, refused, faster}));
  EXPECT_EQ(take_output(), expected);

  const VariantResult second = all.run(out(), stream());
  EXPECT_TRUE(second.from_store);
  EXPECT_EQ(second.winner, "fast");
  EXPECT_EQ(take_output(), expected);
}

TEST_P(OwnKernels, AVariantMayWaitForItsStream) {
  const auto waits = [&](const Tensor& to, Stream on) {
    product(1)(to, on);
    backend().synchronize(on);
  };
  const VariantResult result = variants().add("slow", slow_product()).add("waits", waits).run(out(), stream());
  const VariantTiming& waiting = result.timings.at(1);
  EXPECT_EQ(result.winner, "waits") << name_of(waiting.verdict) << " after " << waiting.seconds << " s, against "
                                    << result.timings.at(0).seconds << " s: " << waiting.detail;
  EXPECT_EQ(take_output(), expected);
}

TEST_P(OwnKernels, AVariantThatIgnoresItsStreamDoesNotSeemFree) {
  const auto ignores = [&](const Tensor& to, Stream /*on*/) { slow_product()(to, nullptr); };
  const VariantResult result = variants().add("fast", product(1)).add("ignores", ignores).run(out());
  backend().synchronize(nullptr);
  EXPECT_EQ(result.winner, "fast");
  EXPECT_GT(result.timings.at(1).seconds, result.timings.at(0).seconds);
  EXPECT_EQ(take_output(), expected);
}

TEST_P(OwnKernels, WithoutGraphsNoClosureSeesACapture) {
  const auto checks = [&](const Tensor& to, Stream on) {
    EXPECT_EQ(on, stream());
    product(1)(to, on);
  };
  EXPECT_EQ(variants().without_graphs().add("slow", slow_product()).add("fast", checks).run(out(), stream()).winner,
            "fast");
}

class OwnKernelsInGraphs : public OwnKernels {};

TEST_P(OwnKernelsInGraphs, AFirstCallInACaptureRecordsTheReferenceAndALaterOneSearches) {
  using cuda::driver;
  constexpr int capture_mode_global = 0;
  Variants all = variants();
  all.add("slow", product(16)).add("fast", product(1));
  cuda::Gpu gpu(0);
  const cuda::ContextScope primary(gpu.primary_context());
  cuda::Graph graph = nullptr;
  cuda::GraphExec executable = nullptr;
  driver().cuStreamBeginCapture_v2(stream(), capture_mode_global);
  EXPECT_EQ(all.run(out(), stream()).winner, "slow");
  driver().cuStreamEndCapture(stream(), &graph);
  driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  driver().cuGraphLaunch(executable, stream());
  EXPECT_EQ(take_output(), expected);
  driver().cuGraphExecDestroy(executable);
  driver().cuGraphDestroy(graph);
  EXPECT_EQ(all.run(out(), stream()).winner, "fast");
  EXPECT_EQ(take_output(), expected);
}

INSTANTIATE_TEST_SUITE_P(, OwnKernels,
                         ::testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"cuda:0"}, lightly("vulkan:0")),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, OwnKernels, ::testing::Values(DeviceUnderTest{"vulkan:0"}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, OwnKernelsInGraphs, ::testing::Values(DeviceUnderTest{"cuda:0"}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace samebit::test
