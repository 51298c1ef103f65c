#include "ops/conv.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>

#include "backends/cpu/conv.hpp"
#include "ops/conv_job.hpp"
#include "ops/conv_scratch.hpp"
#include "ops/counted_allocations.hpp"
#include "ops/fake_device.hpp"
#include "ops/tuning.hpp"
#include "support/environment.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using Dims = std::vector<std::int64_t>;
using enum ConvDirection;

const TuneOptions brief_search{.budget_seconds = 60, .sample_seconds = 1e-5, .calibration_share = 0};

/// The arguments of a call, for a test to change.
struct ConvArgs {
  ConvDirection direction;
  Tensor x, weight, y;
  ConvOptions options;

  void on(const Device& device) const {
    if (direction == forward) conv2d(device, x, weight, y, options);
    if (direction == grad_input) conv2d_grad_input(device, y, weight, x, options);
    if (direction == grad_weight) conv2d_grad_weight(device, x, y, weight, options);
  }
  /// Under `fma`.
  [[nodiscard]] ConvCall planned() const {
    ConvCall call = plan_conv({direction, x, weight, y, options});
    call.arithmetic.k_pieces = conv_request(call, options).k_pieces;
    return call;
  }
  [[nodiscard]] ConvProblem problem() const { return problem_of(planned()); }
  [[nodiscard]] TunedConv tune(const Device& device, const TuneOptions& tuning = brief_search) const {
    return tune_conv2d(device, direction, x, weight, y, options, tuning);
  }
  [[nodiscard]] std::size_t workspace_bytes(const Device& device) const {
    return conv2d_workspace_bytes(device, direction, x, weight, y, options);
  }
};

class ConvTest : public testing::Test {
 protected:
  static constexpr std::size_t block_size = 1 << 14;

  /// The blocks lie apart.
  Tensor at(int block, const Dims& shape, DType dtype = DType::f32, const Dims& strides = {}) {
    return {&memory[block_size * block], dtype, shape, strides};
  }
  ConvArgs call_of(ConvDirection direction, std::int64_t images = 2) {
    return {direction, at(0, {images, 4, 7, 6}), at(1, {6, 4, 3, 3}), at(2, {images, 6, 5, 4})};
  }
  Device on_store(Mode mode, const char* name = "cpu") {
    return Device(name, {.store = folder.path(), .mode = mode, .first_use = {.sample_seconds = 1e-5}});
  }
  /// All the memory after `work`, which is then undone.
  template <class Work>
  std::vector<std::uint32_t> bits_after(const Work& work) {
    const std::vector<float> before = memory;
    work();
    std::vector<std::uint32_t> bits(memory.size());
    std::ranges::transform(memory, bits.begin(), bits_of);
    std::ranges::copy(before, memory.begin());
    return bits;
  }
  bool gives_the_reference(const ConvArgs& call, const Device& device) {
    return bits_after([&] { call.on(device); }) == bits_after([&] { reference_conv(call.planned()); });
  }

  std::vector<float> memory = random_floats(4 * block_size, 1);
  TemporaryFolder folder;
  Device cpu = on_store(Mode::off);
};

TEST_F(ConvTest, BadArgumentsAreNamedAndNothingIsWritten) {
  const std::vector<float> before = memory;
  ConvArgs call = call_of(forward);
  ConvOptions& options = call.options;
  const auto expect = [&](const char* words) {
    EXPECT_TRUE(fails_with(ErrorKind::bad_input, words, [&] { call.on(cpu); })) << words;
    call = call_of(forward);
  };
  const auto with = [&](auto& argument, const auto& value) {
    argument = value;
    return expect;
  };
  using Pair = std::array<std::int64_t, 2>;
  with(call.x, at(0, {4, 7, 6}))("conv2d: x is [4, 7, 6], and must have the four axes [N, C, H, W]");
  with(call.weight, at(1, {6, 4, 3, 3}, DType::i32))("weight is i32, and must be f32, f16 or bf16");
  with(call.x, at(0, {0, 4, 7, 6}))("x is [0, 4, 7, 6], and no extent of [N, C, H, W] may be 0");
  with(call.weight, at(1, {6, 4, 0, 3}))("no extent of [O, C / groups, R, S] may be 0");
  with(call.weight, at(1, {6, 3, 3, 3}))("weight is [6, 3, 3, 3], and must be [6, 4, 3, 3]");
  with(call.weight, at(1, {6, 4, 3, 9}))("larger than the padded input: its width is 9 at dilation 1");
  with(options.dilation,
       Pair{4, 1})("its height is 9 at dilation 4, and the input's is 7 with padding 0; it needs a padding of 1");
  with(options.stride, Pair{2, 1})("y is [2, 6, 5, 4], but x [2, 4, 7, 6] and weight [6, 4, 3, 3] give [2, 6, 3, 4]");
  with(options.stride, Pair{1, 0})("stride is 1x0, and must be from 1 to 4096");
  with(options.dilation, Pair{0, 1})("dilation is 0x1");
  with(options.padding, Pair{-1, 0})("padding is -1x0, and must be from 0");
  with(options.padding, Pair{0, INT64_MAX})("padding is 0x9223372036854775807");
  with(options.groups, 0)("groups is 0");
  with(options.groups, 4)("groups is 4, and must divide both the 4 channels of x and the 6 filters");
  with(options.groups, 2)("must be [6, 2, 3, 3]");
  for (const int pieces : {-1, 3, 128}) with(options.k_pieces, pieces)("conv2d: k_pieces is");
  with(options.compute, static_cast<Compute>(9))("conv2d: compute is 9");
  with(options.bias, at(3, {4}))("bias is [4] and must be [6]");
  with(options.bias, at(3, {6}, DType::i8))("bias is i8");
  with(options.contract, "none")("none");
  with(options.schedule, "none")("conv2d: schedule 'none' cannot run");

  with(call.x, Tensor(nullptr, DType::f32, {2, 4, 7, 6}))("its data is null");
  with(call.y, at(0, {2, 6, 5, 4}))("y overlaps x");
  with(options.bias, at(2, {6}))("y overlaps bias");
  with(call.y, at(2, {2, 6, 5, 4}, DType::f32, {0, 20, 4, 1}))("y overlaps itself");
  with(options.workspace, std::as_writable_bytes(std::span(memory)))("the workspace overlaps x");
  with(call.x, at(0, {2, 4, 7, 6}, DType::f32, {INT64_MAX, 1, 1, 1}))("reach beyond any memory");

  call.direction = grad_input;
  with(call.x, at(0, {2, 4, 8, 6}))("conv2d_grad_input: grad_y is [2, 6, 5, 4], but grad_x [2, 4, 8, 6] and weight");
  call.direction = grad_input;
  with(call.x, at(1, {2, 4, 7, 6}))("grad_x overlaps weight");
  call.direction = grad_weight;
  with(call.weight, at(2, {6, 4, 3, 3}))("conv2d_grad_weight: grad_weight overlaps grad_y");

  const auto repeated = [&](const Dims& shape) { return at(0, shape, DType::f32, {0, 0, 0, 0}); };
  constexpr std::int64_t most = max_conv_extent;
  with(call.x, repeated({1024, 4, 1024, 1024}))("the input's count of pixels is");
  with(call.x, repeated({1, 4, 7, most + 1}))("the padded input's width is 536870913");
  with(call.weight, repeated({6, 4, max_conv_window + 1, 3}))("the kernel's height is 4097");
  call.x = repeated({16, 4, 7, 6});
  with(options.padding, Pair{4096, 4096})("the output's count of pixels is 16 * 8197 * 8196");
  call.x = repeated({2, most / 8, 7, 6});
  with(call.weight, repeated({6, most / 8, 3, 3}))("the kernel's size times the channels");
  with(call.weight, repeated({most / 8, 4, 3, 3}))("the kernel's size times the filters");
  call = {grad_input, repeated({1, 64, 1, 1}), repeated({64, 1, 1, 1}), repeated({1, 64, 1, 1}), {.groups = 64}};
  with(options.stride, Pair{4096, 4096})("groups times the strides is 64 * 4096 * 4096");
  EXPECT_EQ(memory, before);

  call.direction = static_cast<ConvDirection>(3);
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "no value of ConvDirection", [&] { return call.workspace_bytes(cpu); }));
}

TEST_F(ConvTest, EachFunctionWritesItsOwnTensorAndTheGradientsIgnoreTheBias) {
  for (const char* device : {"cpu", "sim:sm_90a"}) {
    for (const ConvDirection direction : all_conv_directions) {
      ConvArgs call = call_of(direction);
      call.options.bias = direction == forward ? at(3, {6}) : Tensor(nullptr, DType::i8, {1, 2});
      EXPECT_TRUE(gives_the_reference(call, on_store(Mode::off, device))) << device << ' ' << name_of(direction);
    }
  }
}

TEST_F(ConvTest, OnlyAWeightGradientHasPiecesByDefault) {
  for (const ConvDirection direction : all_conv_directions) {
    ConvArgs call = call_of(direction, 64);
    EXPECT_EQ(call.planned().arithmetic.k_pieces, direction == grad_weight ? 4 : 1);
    EXPECT_TRUE(gives_the_reference(call, cpu));
    call.options.k_pieces = 2;
    EXPECT_EQ(call.planned().arithmetic.k_pieces, 2);
    EXPECT_TRUE(gives_the_reference(call, cpu));
  }
}

TEST_F(ConvTest, ThePolicyAndTheProbeApply) {
  ConvArgs call = call_of(grad_input);
  call.options.contract = "mma-hopper";
  const Device without_tf32("cpu", {.contracts = "all,no-tf32"});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "conv2d_grad_input: ", [&] { call.on(without_tf32); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "conv2d_grad_input: ", [&] { call.on(Device("sim:sm_80")); }));
  EXPECT_NO_THROW(call.on(cpu));
}

TEST_F(ConvTest, DispatchAllocatesNothingForAWarmCall) {
  for (const ConvDirection direction : all_conv_directions) {
    const ConvArgs call = call_of(direction);
    call.on(cpu);
    const std::string schedule = conv2d_schedules(cpu, direction, call.x, call.weight, call.y).front();
    const int before = allocations;
    cpu_conv(call.planned(), schedule);
    const int between = allocations;
    call.on(cpu);
    EXPECT_EQ(allocations - between, between - before) << name_of(direction);
  }
}

TEST_F(ConvTest, ConvolutionsThatMapToOneProductHaveClassesOfTheirOwn) {
  const auto forward_call = [&](const Dims& x, const Dims& weight, const Dims& y, ConvOptions options = {}) {
    return ConvArgs{forward, at(0, x), at(1, weight), at(2, y), std::move(options)}.problem();
  };
  const std::vector problems{
      forward_call({2, 36, 4, 4}, {8, 36, 1, 1}, {2, 8, 4, 4}),
      forward_call({2, 36, 2, 8}, {8, 36, 1, 1}, {2, 8, 2, 8}),
      forward_call({2, 36, 8, 8}, {8, 36, 1, 1}, {2, 8, 4, 4}, {.stride = {2, 2}}),
      forward_call({2, 4, 6, 6}, {8, 4, 3, 3}, {2, 8, 4, 4}),
      forward_call({2, 4, 4, 12}, {8, 4, 1, 9}, {2, 8, 4, 4}),
      forward_call({2, 4, 4, 4}, {8, 4, 3, 3}, {2, 8, 4, 4}, {.padding = {1, 1}}),
      forward_call({2, 4, 4, 4}, {8, 4, 3, 3}, {2, 8, 4, 4}, {.padding = {2, 2}, .dilation = {2, 2}})};
  std::set<std::string> classes;
  for (const ConvProblem& problem : problems) {
    EXPECT_EQ(problem.shape.images * problem.shape.output_pixels(), 32);
    EXPECT_EQ(problem.shape.channels * problem.shape.taps(), 36);
    classes.insert(conv_tuning_class(problem));
  }
  EXPECT_EQ(classes.size(), problems.size());
}

TEST_F(ConvTest, AClassHoldsTheDirectionAndTheLayoutsAndOnlyABucketOfImages) {
  EXPECT_EQ(conv_tuning_class(call_of(forward, 3).problem()),
            "conv2d n=2-8 c=4 o=6 size=7x6 kernel=3x3 stride=1x1 padding=0x0 dilation=1x1 groups=1 "
            "x=f32/channels_first/8 weight=f32/channels_first/4 y=f32/channels_first/16 bias=none contract=fma "
            "operands=f32 k_pieces=1");
  std::set<std::string> classes;
  for (const ConvDirection direction : all_conv_directions) {
    for (const std::int64_t images : {2, 8, 9}) {
      for (const Dims& strides : {Dims{}, {168, 1, 24, 4}, {172, 1, 24, 4}, {196, 1, 28, 4}}) {
        ConvArgs call = call_of(direction, images);
        call.x = at(0, {images, 4, 7, 6}, DType::f32, strides);
        classes.insert(conv_tuning_class(call.problem()));
      }
    }
  }
  EXPECT_EQ(classes.size(), 3 * 2 * 4);
}

/// A device that reaches one address over its link, and another not at all.
class PickyBackend final : public HostBackend {
 public:
  PickyBackend(const void* on_host, const void* elsewhere) : on_host_(on_host), elsewhere_(elsewhere) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  unsigned locate(std::span<const void* const> addresses, Stream /*stream*/) override {
    if (std::ranges::count(addresses, elsewhere_) > 0) fail(ErrorKind::bad_input, "that is another device's memory");
    return 1U << (std::ranges::find(addresses, on_host_) - addresses.begin());
  }

 private:
  const void *on_host_, *elsewhere_;
  DeviceInfo info_{"picky", "model", "toolchain", 4096};
};

TEST_F(ConvTest, HostMemoryHasAClassOfItsOwnAndAnotherDevicesIsRefused) {
  ConvArgs call = call_of(forward);
  const Tensor bias = at(3, {6});
  Context frozen(std::make_unique<PickyBackend>(call.weight.data(), bias.data()), folder.path(), nullptr,
                 {.mode = Mode::frozen});
  const auto run = [&] { convolve(frozen, {forward, call.x, call.weight, call.y, call.options}); };
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "/8 weight=f32/channels_first/4/host y=f32/channels_first/16 ", run));
  call.options.bias = bias;
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "another device's memory", run));
}

TEST_F(ConvTest, TheScopesTellTheForwardCallFromItsGradients) {
  const auto is_left_out = [&](ConvDirection direction, Scope scope) {
    return call_of(direction).tune(cpu, {.budget_seconds = 0, .scope = scope}).cut_short ==
           "the scope leaves out " + std::string(name_of(direction));
  };
  for (const ConvDirection direction : all_conv_directions) {
    EXPECT_TRUE(is_left_out(direction, Scope::dense));
    EXPECT_FALSE(is_left_out(direction, Scope::convolution));
    EXPECT_EQ(is_left_out(direction, Scope::convolution_gradients), direction == forward);
  }
}

TEST_F(ConvTest, AFrozenDeviceRunsWhatWasTunedAndNothingElse) {
  const Device frozen = on_store(Mode::frozen);
  const ConvArgs call = call_of(forward, 8);
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "n=8 of the class 'conv2d n=2-8 c=4", [&] { call.on(frozen); }));

  TunedConv tuned;
  EXPECT_EQ(bits_after([&] { tuned = call.tune(cpu); }), bits_after([] {}));
  EXPECT_EQ(tuned.cut_short, "");
  EXPECT_THAT(conv2d_schedules(cpu, forward, call.x, call.weight, call.y), testing::Contains(tuned.winner));
  EXPECT_TRUE(call.tune(cpu).from_store);

  EXPECT_TRUE(gives_the_reference(call_of(forward, 3), frozen));
  for (const ConvArgs& other : {call_of(forward, 9), call_of(grad_input, 8)})
    EXPECT_TRUE(fails_with(ErrorKind::unsupported, "it has no record", [&] { other.on(frozen); }));
  EXPECT_TRUE(gives_the_reference(call_of(grad_input, 8), on_store(Mode::first_use)));
  EXPECT_TRUE(gives_the_reference(call_of(grad_input, 8), frozen));
}

TEST_F(ConvTest, AVeryLargeImageWithABriefBudgetReturnsPromptly) {
  const Tensor image(nullptr, DType::f32, {1, 256, 1024, 1024}), weight(nullptr, DType::f32, {256, 256, 7, 7});
  const double start = steady_seconds();
  const TunedConv tuned =
      ConvArgs{forward, image, weight, image, {.padding = {3, 3}}}.tune(cpu, {.budget_seconds = 0.05});
  EXPECT_LT(steady_seconds() - start, 10);
  EXPECT_NE(tuned.cut_short, "");
}

TEST_F(ConvTest, AnUntunedWeightGradientSplitsIfItsWorkspaceIsLargeEnough) {
  const Device gpu = on_store(Mode::off, "sim:sm_90a");
  ConvArgs call = call_of(grad_weight, 64);
  const std::size_t bytes = call.workspace_bytes(gpu);
  ASSERT_GT(bytes, 0);
  const ConvJob job(context_of(gpu), call.problem());
  EXPECT_EQ(job.workspace_bytes(context_of(gpu).router().schedule({job, "", bytes})), bytes);
  EXPECT_EQ(context_of(gpu).router().schedule({job, "", bytes - 1}), job.default_schedule());
  EXPECT_EQ(job.workspace_bytes(job.subject()->candidates().front()), bytes);

  EXPECT_TRUE(gives_the_reference(call, gpu));
  std::vector<std::byte> workspace(bytes, poison);
  call.options.workspace = workspace;
  EXPECT_TRUE(gives_the_reference(call, gpu));
  EXPECT_THAT(workspace, testing::Contains(testing::Ne(poison)));
}

TEST_F(ConvTest, PrivateTensorsHaveTheProblemsLayouts) {
  for (const Dims& strides :
       {Dims{}, {168, 1, 24, 4}, {172, 1, 24, 4}, {196, 1, 28, 4}, {224, 56, 8, 1}, {336, 84, 12, 2}}) {
    for (const int offset : {0, 1, 2}) {
      ConvArgs call = call_of(grad_input);
      call.x = Tensor(&memory[offset], DType::f32, Dims{2, 4, 7, 6}, strides);
      const ConvScratch scratch(context_of(cpu).backend(), call.problem(), 0, ConvScratch::Weights::warm);
      EXPECT_EQ(conv_tuning_class(problem_of(scratch.call())), conv_tuning_class(call.problem()));
    }
  }
}

/// Schedules that run the reference, and spoil its work.
class FaultyConvs final : public ConvKernels {
 public:
  explicit FaultyConvs(std::vector<std::string> names) : names_(std::move(names)) {}

  [[nodiscard]] std::vector<std::string> schedules(const Problem& /*any*/) const override { return names_; }
  [[nodiscard]] std::string default_schedule(const Problem& /*any*/) const override { return names_.front(); }
  [[nodiscard]] std::string refusal(const Problem& /*any*/, std::string_view /*name*/) const override { return ""; }
  [[nodiscard]] std::size_t workspace_bytes(const Problem& /*any*/, std::string_view /*name*/) const override {
    return 0;
  }
  [[nodiscard]] std::string source_hash(const Problem& /*any*/, const std::string& name) override { return name; }
  Kernel load(const Problem& /*any*/, const std::string& name, const GiveUp& /*give_up*/) override {
    return [name](ConvCall call, void* /*workspace*/, Stream /*stream*/) {
      if (name == "skips") --call.shape.images;
      if (name == "flushes") call.arithmetic.contract = Contract::fma_ftz;
      if (name == "reorders") call.arithmetic.k_pieces = 2;
      reference_conv(call);
      const ConvView& result = call.tensors[result_of(call.direction)];
      auto* written = static_cast<std::uint16_t*>(result.data);
      if (name == "strays") written[-1] = 0;
      if (name == "one bit") written[result.offset({1, 2, 0, 1})] ^= 1U;
      if (name == "by batch" && call.shape.images == 9) written[0] ^= 1U;
      Activity::clock += name == "sound" ? 1e-3 : 1e-4;
    };
  }

 private:
  std::vector<std::string> names_;
};

class ConvJudging : public ConvTest {
 protected:
  /// Its sums are long enough to have two pieces, and its results too narrow to show their last bits.
  ConvProblem problem_for(ConvDirection direction) {
    const Tensor image = at(0, {3, 10, 7, 6}, DType::bf16);
    return ConvArgs{direction, image, at(1, {10, 10, 3, 3}, DType::bf16), image, {.padding = {1, 1}}}.problem();
  }
  Check check(ConvDirection direction, std::vector<std::string> names) {
    FaultyConvs kernels(std::move(names));
    return ConvJob(device.context, kernels, problem_for(direction)).check({});
  }

  FakeDevice device{{{"default"}}, folder.path()};
};

TEST_F(ConvJudging, ACheckBlamesEachFaultWhicheverRunsFirst) {
  const std::map<std::string, std::string> faults{
      {"skips", ""}, {"strays", "it wrote"}, {"one bit", "[1, 2, 0, 1] is"}, {"flushes", "on extreme inputs"}};
  for (const ConvDirection direction : all_conv_directions) {
    for (const auto& [name, words] : faults) {
      for (const std::vector<std::string>& names : {std::vector<std::string>{"sound", name}, {name, "sound"}}) {
        const std::vector<CheckFailure> failures = check(direction, names).failures;
        ASSERT_FALSE(failures.empty()) << name << ' ' << name_of(direction);
        EXPECT_THAT(failures.front().detail, HasSubstr(words));
        EXPECT_THAT(failures, testing::Each(testing::Field(&CheckFailure::schedule, name)));
      }
    }
  }
}

TEST_F(ConvJudging, ACheckMovesImagesToOtherBatchesUnlessTheyAreSummed) {
  for (const ConvDirection direction : {forward, grad_input}) {
    const Check sound = check(direction, {"sound"});
    EXPECT_THAT(sound.failures, IsEmpty());
    EXPECT_EQ(sound.batch_sizes, Dims({1, 2, 9, 33}));
    EXPECT_EQ(sound.reference_outputs, sound.outputs);
    EXPECT_THAT(check(direction, {"by batch"}).failures.at(0).detail, HasSubstr("when it runs as image 0 of 9"));
  }
  EXPECT_THAT(check(grad_weight, {"sound"}).batch_sizes, IsEmpty());
}

TEST_F(ConvJudging, AFirstCallsCornerShowsAnotherOrderAndAFlushedSubnormal) {
  FaultyConvs kernels({"sound"});
  for (const ConvDirection direction : all_conv_directions) {
    const ConvJob job(device.context, kernels, problem_for(direction));
    EXPECT_FALSE(job.fault_in_corner("sound"));
    EXPECT_TRUE(job.fault_in_corner("reorders")) << name_of(direction);
    EXPECT_TRUE(job.fault_in_corner("flushes")) << name_of(direction);
  }
}

TEST_F(ConvJudging, AFasterScheduleThatSkipsAnImageNeverWins) {
  FaultyConvs kernels({"sound", "skips"});
  const CountedJob only{std::make_shared<ConvJob>(device.context, kernels, problem_for(grad_weight))};
  const TuneResult result = tune_jobs(device.context, {&only, 1}, brief_search).classes.front();
  EXPECT_EQ(result.winner, "sound");
  EXPECT_EQ(result.candidates.back().verdict, Verdict::wrong_output);
}

}  // namespace
}  // namespace samebit::test
