#include <gmock/gmock.h>

#include <cmath>

#include "replay/diff.hpp"
#include "trace/traced.hpp"

namespace samebit::test {
namespace {

constexpr std::int64_t head = 64;

/// Two packed sequences in a paged cache. No sequence owns the last token, nor page 1 and the end of page 0.
struct Step {
  /// `unused` is what lies wherever no sequence does.
  explicit Step(float unused) : out(q.size(), unused) {
    float seed = 0;
    for (std::vector<float>* values : {&q, &k, &v}) {
      for (float& value : *values) value = std::sin(++seed);
    }
    std::fill(q.begin() + 3 * head, q.end(), unused);
    for (std::vector<float>* cache : {&k, &v}) std::fill(cache->begin() + 2 * head, cache->begin() + 8 * head, unused);
    table[3] = static_cast<std::int32_t>(bits_of(unused));
  }

  [[nodiscard]] Sequences sequences() const {
    return {.kv_lens = Tensor(lengths.data(), DType::i32, {2}),
            .page_table = Tensor(table.data(), DType::i32, {2, 2}),
            .q_offsets = Tensor(offsets.data(), DType::i32, {3})};
  }
  static Tensor tokens(const std::vector<float>& values) { return {values.data(), DType::f32, {4, 1, head}}; }
  static Tensor pages(const std::vector<float>& values) { return {values.data(), DType::f32, {4, 4, 1, head}}; }

  /// The queries serve as the new keys and values too.
  void append(const char* device) { append_kv(Device(device), tokens(q), tokens(q), pages(k), pages(v), sequences()); }

  void attend(const char* device = "cpu", const std::string& contract = "") const {
    attention(Device(device), tokens(q), pages(k), pages(v), tokens(out),
              {.causal = true, .contract = contract, .sequences = sequences()});
  }

  std::vector<float> q = std::vector<float>(4 * head), k = std::vector<float>(16 * head), v = k, out;
  std::vector<std::int32_t> offsets{0, 2, 3}, lengths{6, 3}, table{2, 0, 3, 0};
};

class AttentionTrace : public TraceTest {
 protected:
  DiffReport diff(const std::function<void()>& first, const std::function<void()>& second) {
    TraceReader ours(map_file(record(TraceLevel::tensors, first))),
        theirs(map_file(record(TraceLevel::tensors, second)));
    return diff_traces(ours, theirs);
  }
};

TEST_F(AttentionTrace, AGpusCallReplaysOnTheCpuThoughSomeOutputsAreNotWritten) {
  const auto path = record(TraceLevel::tensors, [] { Step(7).attend("sim:sm_90a", "mma-hopper"); });
  const Traced traced(path);
  EXPECT_EQ(traced.calls.at(0).setting("operands").value, "tf32");
  const ReplayReport report = replay(path);
  EXPECT_FALSE(report.mismatch);
  EXPECT_EQ(report.compared_elements, 4 * head);
}

TEST_F(AttentionTrace, WhatNoSequenceOwnsMakesNoDifference) {
  const DiffReport report = diff([] { Step(7).attend(); }, [] { Step(NAN).attend(); });
  EXPECT_FALSE(report.parting);
  EXPECT_EQ(report.hashed_calls, 1);
}

TEST_F(AttentionTrace, AnAppendInPlaceReplaysAndShowsOnlyWhatItWrites) {
  const auto step = [](float unused, const char* device) {
    Step made(unused);
    made.table.back() = 0;
    made.append(device);
    made.attend(device);
  };
  const ReplayReport report = replay(record(TraceLevel::tensors, [&] { step(7, "sim:sm_90a"); }));
  EXPECT_FALSE(report.mismatch);
  EXPECT_EQ(report.replayed, 2);
  EXPECT_FALSE(diff([&] { step(7, "sim:sm_90a"); }, [&] { step(NAN, "cpu"); }).parting);
}

TEST_F(AttentionTrace, AChangedRealKeyPartsTwoRuns) {
  Step changed(7);
  changed.k[head + 5] = 0;
  const DiffReport report = diff([] { Step(7).attend(); }, [&] { changed.attend(); });
  const Difference first = report.parting.value().differences.at(0);
  EXPECT_EQ(first.cause, Cause::inputs);
  EXPECT_THAT(first.detail, testing::StartsWith("k[0, 1, 0, 5] is"));
}

TEST_F(AttentionTrace, AReplayMayPickSequences) {
  const Step step(7);
  const Tensor queries(step.q.data(), DType::f32, {4, 1, 1, head}), out(step.out.data(), DType::f32, {4, 1, 1, head});
  const std::vector<std::int32_t> lengths{1, 4, 0, 2};
  const AttentionOptions options{.sequences = {.kv_lens = Tensor(lengths.data(), DType::i32, {4})}};
  const Tensor repeated(step.k.data(), DType::f32, {4, 4, 1, head}, {0, head, head, 1});
  const auto path = record(TraceLevel::tensors, [&] {
    for (const Tensor& cache : {Step::pages(step.k), Step::tokens(step.k), repeated})
      attention(Device("cpu"), queries, cache, cache, out, options);
  });
  const ReplayReport report = replay(path, "cpu", {.rows = 2});
  EXPECT_FALSE(report.mismatch);
  EXPECT_EQ(report.compared_elements, head * 2 * 3);
}

TEST_F(AttentionTrace, AGuardsDigestFollowsTheSettingsAndNotTheLengths) {
  Step step(7);
  const auto digest = [&](const char* contract) {
    GraphGuard guard(Device("cpu"), nullptr);
    step.attend("cpu", contract);
    guard.end_capture();
    EXPECT_EQ(guard.launches(), 1);
    return guard.digest(DigestForm::pointers);
  };
  const std::string first = digest("fma");
  ++step.lengths[1];
  EXPECT_EQ(digest("fma"), first);
  EXPECT_NE(digest("mma-ampere"), first);
}

}  // namespace
}  // namespace samebit::test
