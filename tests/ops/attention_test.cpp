#include "ops/attention.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "backends/cpu/attention.hpp"
#include "ops/attention_job.hpp"
#include "ops/attention_scratch.hpp"
#include "ops/counted_allocations.hpp"
#include "ops/fake_device.hpp"
#include "ops/tuning.hpp"
#include "support/environment.hpp"
#include "support/errors.hpp"

namespace samebit::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using Extents = std::vector<std::int64_t>;

constexpr std::int64_t head = 64;
const TuneOptions quick_search{.budget_seconds = 60, .sample_seconds = 1e-5, .calibration_share = 0};

/// The arguments of a call, for a test to change.
struct Call {
  Tensor q, k, v, out;
  AttentionOptions options;

  void on(const Device& device) const { attention(device, q, k, v, out, options); }
  [[nodiscard]] AttentionCall planned() const { return plan_attention({q, k, v, out, options}); }
};

class AttentionTest : public testing::Test {
 protected:
  static constexpr std::size_t block_size = 1 << 17;

  /// The blocks lie apart.
  Tensor at(int block, const Extents& shape, DType dtype = DType::f32, const Extents& strides = {}) {
    return {&memory[block_size * block], dtype, shape, strides};
  }
  Tensor integers(const Extents& shape) { return {numbers.data(), DType::i32, shape}; }
  Call call_of(std::int64_t batch, std::int64_t queries, std::int64_t keys) {
    return {at(0, {batch, queries, 2, head}), at(1, {batch, keys, 1, head}), at(2, {batch, keys, 1, head}),
            at(3, {batch, queries, 2, head})};
  }
  std::vector<std::uint32_t> written(std::size_t count) {
    std::vector<std::uint32_t> bits(count);
    std::ranges::transform(std::span(memory).subspan(3 * block_size, count), bits.begin(), bits_of);
    return bits;
  }
  Device on_store(Mode mode, const char* name = "cpu") {
    return Device(name, {.store = folder.path(), .mode = mode, .first_use = {.sample_seconds = 1e-5}});
  }

  std::vector<float> memory = random_floats(5 * block_size, 1);
  std::vector<std::int32_t> numbers = std::vector<std::int32_t>(64);
  TemporaryFolder folder;
  Device cpu = on_store(Mode::off);
};

TEST_F(AttentionTest, BadArgumentsAreNamedAndNothingIsWritten) {
  const std::vector<float> before = memory;
  Call call = call_of(2, 3, 5);
  AttentionOptions& options = call.options;
  Sequences& sequences = options.sequences;
  const auto expect = [&](const char* words, ErrorKind kind = ErrorKind::bad_input) {
    EXPECT_TRUE(fails_with(kind, words, [&] { call.on(cpu); })) << words;
    call = call_of(2, 3, 5);
  };
  const auto with = [&](auto& argument, const auto& value) {
    argument = value;
    return expect;
  };
  with(call.q, at(0, {6, head}))("attention: q is [6, 64], and must be [B, T, heads, D] or [T, heads, D]");
  with(call.q, at(0, {2, 3, 2, head}, DType::i32))("q is i32, and must be f32, f16 or bf16");
  with(call.k, at(1, {2, 5, 1, head}, DType::f16))("k is f16 and q is f32");
  with(call.v, at(2, {2, 4, 1, head}))("v is [2, 4, 1, 64], and must be [2, 5, 1, 64], like k");
  with(call.out, at(3, {6, 2, head}))("out is [6, 2, 64], and must be [2, 3, 2, 64]");
  with(call.k, call.v = at(2, {3, 5, 1, head}))("must be a batch of 2, or of 1");
  with(call.k, call.v = at(2, {2, 5, 3, head}))("q has 2 heads, which is no multiple of the 3");
  with(call.k, call.v = at(2, {2, 5, 0, head}))("no multiple of the 0");
  with(call.k, call.v = at(2, {2, 5, 1, 128}))("a head of k and v has 128 channels");
  with(options.window, -1)("window is -1");
  for (const float scale : {0.0F, -1.0F, NAN, 2 * max_attention_scale}) with(options.scale, scale)("scale is");
  with(options.lse, at(4, {2, 3}))("lse is f32 [2, 3], and must be f32 [2, 3, 2]");
  with(options.contract, "none")("none");
  with(options.schedule, "none")("attention: schedule 'none' cannot run");

  with(sequences.kv_lens, at(4, {2}, DType::i64))("kv_lens is i64, and must be i32");
  with(sequences.kv_starts, integers({3}))("kv_starts is [3], and must be [2]");
  with(sequences.page_table, integers({3, 2}))("page_table is [3, 2], and must be [2, P]");
  with(sequences.q_offsets, integers({3}))("must be [T, heads, D], as q_offsets packs");
  with(sequences.q_offsets, integers({0}))("q_offsets is [0], and must be [B + 1]");
  with(sequences.max_queries, 2)("max_queries belongs to packed tokens");
  with(sequences.max_queries, -2)("max_queries is -2");
  sequences.page_table = integers({2, 2});
  with(call.k, call.v = at(2, {5, 1, head}))("must be [pages, page_size, kv_heads, D]");
  sequences.page_table = integers({2, 2});
  with(call.k, call.v = at(2, {0, 5, 1, head}))("one page at least");

  with(call.k, Tensor(nullptr, DType::f32, {2, 5, 1, head}))("its data is null");
  with(call.out, call.q)("out overlaps q");
  with(call.out, at(3, {2, 3, 2, head}, DType::f32, {0, 128, head, 1}))("out overlaps itself");
  with(options.lse, at(3, {2, 3, 2}))("lse overlaps out");
  with(sequences.kv_lens, at(3, {2}, DType::i32))("out overlaps kv_lens");
  with(options.workspace, std::as_writable_bytes(std::span(memory)))("the workspace overlaps q");

  const auto repeated = [&](const Extents& shape) { return at(0, shape, DType::f32, {0, 0, 0, 1}); };
  constexpr auto limit = ErrorKind::unsupported;
  with(call.q, at(0, {2, 3, 2, 80}))("the head size is 80; use one of 64, 96, 128, 256", limit);
  with(call.q, repeated({2, 3, max_attention_heads + 1, head}))("heads, and the limit is", limit);
  with(call.q, repeated({max_attention_extent + 1, 3, 2, head}))("sequences, and the limit is", limit);
  with(call.q, repeated({2, max_attention_extent + 1, 2, head}))("new tokens, and the limit is", limit);
  with(call.k, call.v = repeated({2, max_attention_extent + 1, 1, head}))("slots for one sequence", limit);
  sequences.page_table = integers({2, 2});
  with(call.k, call.v = repeated({max_attention_extent + 1, 1, 1, head}))("pages, and the limit is", limit);
  EXPECT_EQ(memory, before);
}

TEST_F(AttentionTest, OptionsBecomeTheReachAndTheScale) {
  const auto reach = [&](bool causal, std::int64_t window) {
    Call call = call_of(1, 1, 1);
    call.options = {.causal = causal, .window = window};
    return Extents{call.planned().shape.back, call.planned().shape.ahead};
  };
  EXPECT_EQ(reach(false, 0), Extents({unlimited_reach, unlimited_reach}));
  EXPECT_EQ(reach(true, 0), Extents({unlimited_reach, 0}));
  EXPECT_EQ(reach(true, 1), Extents({0, 0}));
  EXPECT_EQ(reach(false, 8), Extents({7, 7}));
  EXPECT_EQ(reach(true, INT64_MAX), reach(true, 0));
  for (const int size : attention_head_sizes) {
    const Tensor heads = at(0, {1, 1, size});
    EXPECT_EQ((Call{heads, heads, heads, heads}.planned().scale), static_cast<float>(1 / std::sqrt(double(size))));
  }
}

TEST_F(AttentionTest, ThreeSpellingsOfASharedCacheAgree) {
  std::set<std::vector<std::uint32_t>> results;
  for (const Tensor& cache :
       {at(1, {5, 1, head}), at(1, {1, 5, 1, head}), at(1, {2, 5, 1, head}, DType::f32, {0, head, head, 1})}) {
    Call call = call_of(2, 3, 5);
    call.k = call.v = cache;
    EXPECT_EQ(call.planned().shape.pages, 1);
    call.on(cpu);
    results.insert(written(head * 2 * 3 * 2));
  }
  EXPECT_EQ(results.size(), 1);
}

TEST_F(AttentionTest, ACacheWithNoSlotGivesZerosOnEveryDevice) {
  for (const char* device : {"cpu", "sim:sm_90a", "sim:vulkan"}) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Tensor none(nullptr, dtype, {2, 0, 1, head}), pages = at(1, {2, 4, 1, head}, dtype);
      const Call contiguous{at(0, {2, 3, 2, head}, dtype), none, none, at(3, {2, 3, 2, head}, dtype)};
      const Call paged{contiguous.q, pages, pages, contiguous.out, {.sequences = {.page_table = integers({2, 0})}}};
      for (const Call& call : {contiguous, paged}) {
        const std::size_t words = head * 3 * size_of(dtype);
        std::fill_n(&memory[3 * block_size], words, 1.0F);
        call.on(on_store(Mode::off, device));
        EXPECT_THAT(written(words), testing::Each(0)) << device;
      }
    }
  }
}

TEST_F(AttentionTest, ACallWithNoQueryRunsNothingAndNeedsNoRecord) {
  const std::vector<float> before = memory;
  const Device frozen = on_store(Mode::frozen);
  Call no_sequence = call_of(1, 3, 5);
  no_sequence.options.sequences.q_offsets = integers({1});
  for (const Call& call : {call_of(0, 3, 5), call_of(2, 0, 5), no_sequence}) {
    call.on(frozen);
    EXPECT_THAT(attention_schedules(frozen, call.q, call.k, call.v, call.out, call.options), IsEmpty());
    EXPECT_EQ(attention_workspace_bytes(frozen, call.q, call.k, call.v, call.out, call.options), 0);
  }
  EXPECT_EQ(memory, before);
}

TEST_F(AttentionTest, ThePolicyAndTheProbeApply) {
  Call call = call_of(1, 1, 5);
  call.options.contract = "mma-hopper";
  const Device without_tf32("cpu", {.contracts = "all,no-tf32"});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "attention: ", [&] { call.on(without_tf32); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "attention: ", [&] { call.on(Device("sim:sm_80")); }));
  EXPECT_NO_THROW(call.on(cpu));
}

TEST_F(AttentionTest, DispatchAllocatesNothingForADecodeStepOnALongerCache) {
  const auto allocations_in = [](const auto& work) {
    const int before = allocations;
    work();
    return allocations - before;
  };
  const Call first = call_of(1, 1, 1025);
  first.on(cpu);
  const std::string schedule = attention_schedules(cpu, first.q, first.k, first.v, first.out).front();
  for (const std::int64_t keys : {1025, 1026, 1152}) {
    const Call call = call_of(1, 1, keys);
    EXPECT_EQ(allocations_in([&] { call.on(cpu); }), allocations_in([&] { cpu_attention(call.planned(), schedule); }))
        << keys;
  }
}

TEST_F(AttentionTest, RoomToGrowIsSmallAndKeepsTheClass) {
  for (const std::int64_t page_size : {0, 1, 16, 48}) {
    Call call = call_of(2, 1, std::max<std::int64_t>(page_size, 1));
    if (page_size > 0) call.options.sequences.page_table = integers({2, 1});
    std::set<std::int64_t> routes;
    for (std::int64_t slots = 1; slots < 40000; slots += 7) {
      const AttentionProblem exact = with_extents(problem_of(call.planned()), 2, 1, slots),
                             grown = with_room_to_grow(exact);
      const std::int64_t room = grown.shape.capacity() - exact.shape.capacity();
      ASSERT_TRUE(room >= 0 && room < std::max<std::int64_t>(attention_block, exact.shape.capacity() / 8)) << slots;
      ASSERT_EQ(attention_tuning_class(grown), attention_tuning_class(exact));
      routes.insert(grown.shape.capacity());
    }
    EXPECT_LT(routes.size(), 8 * 14);
  }
}

TEST_F(AttentionTest, TheLadderHasTheClassOfEverySmallerCall) {
  for (const std::int64_t page_size : {0, 16, 48}) {
    Call call = call_of(1, 1, std::max<std::int64_t>(page_size, 1));
    call.options.causal = true;
    if (page_size > 0) call.options.sequences.page_table = integers({1, 1});
    const AttentionProblem largest = with_extents(problem_of(call.planned()), 9, 300, 3000);
    std::set<std::string> classes;
    for (const AttentionProblem& rung : attention_ladder(largest)) classes.insert(attention_tuning_class(rung));
    for (const std::int64_t batch : {1, 2, 9}) {
      for (const std::int64_t queries : {1, 5, 129, 300}) {
        for (std::int64_t slots = queries; slots <= 3000; slots += 13)
          ASSERT_THAT(classes, testing::Contains(attention_tuning_class(with_extents(largest, batch, queries, slots))));
      }
    }
  }
}

TEST_F(AttentionTest, AFrozenDeviceRunsWhatWasTunedAndNothingElse) {
  const Device frozen = on_store(Mode::frozen);
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "of the class 'attention batch=1 queries=1 keys=0-256 heads=2",
                         [&] { call_of(1, 1, 3).on(frozen); }));

  const std::vector<float> before = memory;
  const Call most = call_of(2, 1, 300);
  const TunedAttention tuned = tune_attention_up_to(cpu, most.q, most.k, most.v, most.out, {}, quick_search);
  EXPECT_EQ(memory, before);
  EXPECT_EQ(tuned.cut_short, "");
  EXPECT_THAT(attention_schedules(cpu, most.q, most.k, most.v, most.out), testing::Contains(tuned.winner));
  EXPECT_TRUE(tune_attention(cpu, most.q, most.k, most.v, most.out).from_store);

  for (const Call& call : {call_of(1, 1, 3), call_of(2, 1, 256), call_of(1, 1, 257), most})
    EXPECT_NO_THROW(call.on(frozen));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "it has no record", [&] { call_of(1, 1, 513).on(frozen); }));
}

TEST_F(AttentionTest, AFirstCallTunesUnlessTheScopeLeavesAttentionOut) {
  const Call call = call_of(1, 2, 9);
  const auto tune = [&](const TuneOptions& tuning) {
    return tune_attention(cpu, call.q, call.k, call.v, call.out, {}, tuning);
  };
  EXPECT_EQ(tune({.scope = Scope::rows}).cut_short, "the scope leaves out attention");
  call.on(cpu);
  const std::vector<std::uint32_t> untuned = written(4 * head);
  call.on(on_store(Mode::first_use));
  EXPECT_EQ(written(4 * head), untuned);
  EXPECT_NO_THROW(call.on(on_store(Mode::frozen)));
}

TEST_F(AttentionTest, AnUntunedCallSplitsALongCacheIfItsWorkspaceIsLargeEnough) {
  const Device gpu = on_store(Mode::off, "sim:sm_90a");
  const Call call = call_of(1, 1, 4 * attention_segment);
  const std::size_t bytes = attention_workspace_bytes(gpu, call.q, call.k, call.v, call.out);
  ASSERT_GT(bytes, 0);
  const AttentionJob job(context_of(gpu), problem_of(call.planned()));
  EXPECT_EQ(job.workspace_bytes(context_of(gpu).router().schedule({job, "", bytes})), bytes);
  EXPECT_EQ(context_of(gpu).router().schedule({job, "", bytes - 1}), job.default_schedule());
  EXPECT_EQ(job.workspace_bytes(job.subject()->candidates().front()), bytes);
}

/// Schedules that run the reference and then spoil its work.
class FaultyAttention final : public AttentionKernels {
 public:
  [[nodiscard]] std::vector<std::string> schedules(const Problem& /*problem*/) const override { return names; }
  [[nodiscard]] std::string default_schedule(const Problem& /*problem*/) const override { return names.front(); }
  [[nodiscard]] std::string refusal(const Problem& /*problem*/, std::string_view /*name*/) const override { return ""; }
  [[nodiscard]] std::size_t workspace_bytes(const Problem& /*problem*/, std::string_view /*name*/) const override {
    return 0;
  }
  [[nodiscard]] std::string source_hash(const Problem& /*problem*/, const std::string& name) override { return name; }
  Kernel load(const Problem& /*problem*/, const std::string& name, const GiveUp& /*give_up*/) override {
    return [name](AttentionCall call, void* /*workspace*/, Stream /*stream*/) {
      const AttentionShape shape = call.shape;
      const auto keys = static_cast<double>(AttentionSequence(call, 0).end);
      if (name == "skips") --call.shape.batch;
      if (name == "ignores starts") call.kv_starts.reset();
      if (name == "ignores pages" && call.page_table) call.page_table->strides = {};
      reference_attention(call);
      auto* written = static_cast<float*>(call.out.data);
      if (name == "strays") written[-1] = 0;
      if (name == "one bit") written[head] = float_of(bits_of(written[head]) ^ 1U);
      if (name == "by batch" && shape.batch == 17) written[0] = 0;
      if (name == "wrong lse" && call.lse) *static_cast<float*>(call.lse->data) = 0;
      // "split" is the faster on a full cache only.
      Activity::clock += name == "sound" ? 1e-4 * keys : (name == "split" ? 7e-3 : 1e-4);
    };
  }

  std::vector<std::string> names;
};

class AttentionJudging : public AttentionTest {
 protected:
  AttentionJudging() {
    call.options = {.causal = true,
                    .sequences = {.kv_lens = integers({2}), .kv_starts = integers({2}), .page_table = integers({2, 5})},
                    .lse = at(4, {2, 2, 2})};
    call.k = call.v = at(1, {10, 16, 1, head});
  }

  std::shared_ptr<AttentionJob> job_with(std::vector<std::string> names) {
    kernels_.names = std::move(names);
    return std::make_shared<AttentionJob>(device.context, kernels_, problem_of(call.planned()));
  }
  TuneResult search(std::vector<std::string> names) {
    const CountedJob only{job_with(std::move(names))};
    return tune_jobs(device.context, {&only, 1}, quick_search).classes.front();
  }

  Call call = call_of(2, 2, 80);
  FakeDevice device{{{"default"}}, folder.path()};

 private:
  FaultyAttention kernels_;
};

TEST_F(AttentionJudging, ACheckBlamesEachFaultWhicheverRunsFirst) {
  const std::map<std::string, std::string> faults{{"skips", ""},
                                                  {"strays", "it wrote"},
                                                  {"one bit", "out[0, 0, 1, 0] is"},
                                                  {"wrong lse", "lse[0, 0, 0] is 0x0"},
                                                  {"ignores pages", "the reference has"},
                                                  {"ignores starts", "on extreme inputs"}};
  for (const auto& [name, words] : faults) {
    for (const std::vector<std::string>& names : {std::vector<std::string>{"sound", name}, {name, "sound"}}) {
      const Check check = job_with(names)->check({});
      ASSERT_FALSE(check.failures.empty()) << name;
      EXPECT_THAT(check.failures.front().detail, HasSubstr(words));
      for (const CheckFailure& failure : check.failures) EXPECT_EQ(failure.schedule, name);
    }
  }
  EXPECT_THAT(job_with({"sound"})->check({}).failures, IsEmpty());
  EXPECT_THAT(job_with({"by batch"})->check({}).failures.at(0).detail, HasSubstr("decode of sequence 0 of 17"));
}

TEST_F(AttentionJudging, AFasterScheduleThatSkipsASequenceNeverWins) {
  const TuneResult result = search({"sound", "skips"});
  EXPECT_EQ(result.winner, "sound");
  EXPECT_EQ(result.candidates.back().verdict, Verdict::wrong_output);
}

TEST_F(AttentionJudging, LengthsOnTheDeviceAreTimedShortMiddleAndLong) {
  const TuneResult growing = search({"sound", "split"});
  EXPECT_EQ(growing.winner, "sound");
  EXPECT_NEAR(growing.winner_seconds, 1e-4 * (10 + 40 + 80) / 3, 1e-9);
  call.options.sequences.kv_lens.reset();
  EXPECT_EQ(search({"sound", "split"}).winner, "split");
}

TEST_F(AttentionJudging, TheCornerCrossesASegmentAndHidesNaNInUnusedSlots) {
  AttentionScratch scratch(device.context.backend(), corner_of(problem_of(call.planned()), 2, 2 * attention_block + 19),
                           0, AttentionScratch::Caches::warm);
  scratch.fill_extreme();
  const AttentionSequence cropped = scratch.sequence(0), padded = scratch.sequence(1);
  const SlotRange seen = cropped.visible(0);
  EXPECT_LT((seen.begin - cropped.start) / attention_segment, (seen.end - 1 - cropped.start) / attention_segment);
  const auto holds_nan = [&](std::int64_t slot) {
    return std::isnan(scratch.v().value(0, scratch.cached_row_of(padded, slot, 0), 0));
  };
  EXPECT_FALSE(holds_nan(padded.start));
  EXPECT_TRUE(holds_nan(padded.start - 1));
  EXPECT_TRUE(holds_nan(padded.end));
}

}  // namespace
}  // namespace samebit::test
