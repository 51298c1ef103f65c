#include "contract/append_kv.hpp"

#include <limits>

#include "conformance/attention.hpp"
#include "support/errors.hpp"
#include "trace/traced.hpp"

namespace samebit::test {
namespace {

constexpr std::int32_t least = std::numeric_limits<std::int32_t>::min(),
                       most = std::numeric_limits<std::int32_t>::max();

/// The second is padded past its first new token, and the third is cropped.
const std::vector<TestSequence> padded{{21, 3}, {2, 3, 6, 1}, {40, 3, -7, 2}};
const std::vector<TestSequence> ragged{{9, 0},         {33, 1, 0, 1}, {5, 0, 0, 2},
                                       {20, 18, 3, 3}, {17, 2, 0, 4}, {0, 0, 0, 5}};

/// A trial's caches on a device, before their last tokens are appended.
struct Appending {
  Appending(const Device& device, const AttentionCase& spec)
      : device(device), trial(spec), before(with_integers(trial.before_appending())), placed(device, before) {}

  void run() const {
    append_kv(device, placed["new_k"], placed["new_v"], placed["k"], placed["v"],
              placed.sequences(trial.spec().max_queries));
  }

  [[nodiscard]] NamedTensors with_integers(NamedTensors tensors) const {
    tensors.merge(only(trial.tensors(), {"kv_lens", "kv_starts", "q_offsets", "page_table"}));
    return tensors;
  }

  [[nodiscard]] NamedTensors by_reference() const {
    NamedTensors after = before;
    const AttentionCall call = trial.call_on(after);
    reference_append_kv({call.shape, call.dtype, after.at("new_k").view(4), after.at("new_v").view(4), call.k, call.v,
                         call.q_offsets, call.kv_starts, call.kv_lens, call.page_table});
    return after;
  }

  const Device& device;
  AttentionTrial trial;
  NamedTensors before;
  PlacedTensors placed;
};

}  // namespace

void AppendKv::check(const Cases& cases) const {
  for (const AttentionCase& spec : std::span(cases).last(light() ? 1 : cases.size())) {
    const Appending call(device(), spec);
    call.run();
    EXPECT_EQ(call.placed.difference(call.by_reference()), "") << spec.text();
    if (spec.alter || spec.max_queries != 0) continue;
    EXPECT_EQ(call.placed.difference(only(call.trial.tensors(), {"k", "v"})), "") << spec.text();
  }
}

namespace {

TEST_P(AppendKv, FillsPagedAndContiguousCachesFromPaddedAndPackedTokens) {
  check({{.sequences = padded},
         {.sequences = padded, .page_size = 1},
         {.sequences = padded, .kv_heads = 8, .head_size = 256, .page_size = 48},
         {.sequences = {{7, 2}}, .bare = true},
         {.sequences = {{7, 2}, {7, 2, 0, 1}}, .bare = true},
         {.sequences = ragged, .packed = true},
         {.sequences = ragged, .page_size = 16, .packed = true, .max_queries = 2},
         {.sequences = ragged, .page_size = 16, .packed = true}});
}

TEST_P(AppendKv, CopiesEveryBitWithAnyStridesAndHeadSize) {
  const Placement odd{.gap = 3, .offset = 1}, backwards{.step = -2, .run_order = -1, .batch_order = -1};
  Cases cases;
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const int head_size : {1, 2, 36, 576}) cases.push_back({.head_size = head_size, .dtype = dtype});
    cases.push_back({.dtype = dtype, .head_major = true, .k = {.gap = 8, .offset = 8}, .v = {.run_order = -1}});
    cases.push_back({.dtype = dtype, .v = {.transposed = true}});
    cases.push_back({.dtype = dtype, .q = backwards, .k = odd, .v = backwards, .out = odd, .integers = backwards});
  }
  for (AttentionCase& spec : cases) {
    spec.sequences = padded;
    spec.page_size = 16;
    spec.values = Values::subnormal;
  }
  check(cases);
}

TEST_P(AppendKv, KeepsTheSignAndPayloadOfEveryNan) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (light() && dtype != DType::f16) continue;
    const int size = size_of(dtype);
    const std::uint32_t infinity = encode(dtype, std::numeric_limits<float>::infinity()), sign = encode(dtype, -0.0F);
    for (const std::int64_t offset : {0, 1}) {
      GuardedTensor nans({.dtype = dtype, .offset = offset}, {2}, 1, 64, 0);
      const GuardedTensor empty = nans;
      for (std::uint32_t i = 0; i < 128; ++i)
        nans.set(i / 64, 0, i % 64, (infinity | (i * 0x10101 % (sign - infinity - 1) + 1)) + i % 2 * sign);
      const ArrangedTensor tokens{nans, {0, 1, 2}}, cache{empty, {0, 1, 2}};
      const PlacedTensors placed(device(), {{"new", tokens}, {"k", cache}, {"v", cache}});
      append_kv(device(), placed["new"], placed["new"], placed["k"], placed["v"], {});
      EXPECT_EQ(placed.difference({{"k", tokens}, {"v", tokens}}), "") << size << " bytes at offset " << offset;
    }
  }
}

TEST_P(AppendKv, DropsATokenThatHasNoSlotAndNeverMovesIt) {
  constexpr std::int32_t capacity = 32;
  const AttentionCase model{.page_size = 16, .capacity = capacity, .packed = true};
  // What a call with bad integers leaves must be what a good one leaves for the tokens that have a place.
  const auto expect_kept = [&](const TestSequence& given, const std::function<void(SequenceIntegers&)>& alter,
                               const TestSequence& kept) {
    AttentionCase spec = model.with({given});
    spec.alter = alter;
    const Appending call(device(), spec);
    call.run();
    EXPECT_EQ(call.placed.difference(only(AttentionTrial(model.with({kept})).tensors(), {"k", "v"})), "");
  };
  for (const std::int32_t bad : {-1, least, most, 1 << 20}) {
    expect_kept({18, 4}, [&](SequenceIntegers& integers) { integers.page_table[1] = bad; }, {16});
    expect_kept({18, 4}, [&](SequenceIntegers& integers) { integers.kv_lens[0] = bad; }, {14});
  }
  expect_kept({18, 4}, [](SequenceIntegers& integers) { integers.kv_starts[0] = most; }, {14});
  expect_kept({capacity + 2, 4}, {}, {capacity});
  expect_kept({6, 6, -4}, {}, {6, 1, -4});
}

TEST_P(AppendKv, BadIntegersReachNothingOutside) {
  const auto lengths = [](SequenceIntegers& integers) {
    integers.kv_lens = {1, 41, least};
    integers.kv_starts = {least, 39, 0};
  };
  const auto offsets = [](SequenceIntegers& integers) { integers.q_offsets = {least, -5, 3, most, 2, 9, 15}; };
  check({{.sequences = padded, .alter = lengths},
         {.sequences = padded, .page_size = 1, .capacity = 40, .alter = lengths},
         {.sequences = ragged, .packed = true, .alter = offsets},
         {.sequences = ragged, .page_size = 16, .capacity = 48, .packed = true, .alter = offsets}});
}

TEST_P(AppendKv, ManyTokensOfManySequencesFindTheirSlots) {
  AttentionCase spec{.page_size = 16, .packed = true};
  if (at_full_size()) spec.heads = spec.kv_heads = 8;
  for (int id = 0; id < (at_full_size() ? 300 : 19); ++id)
    spec.sequences.push_back({.keys = 20 + id % 7, .queries = id * 5 % (at_full_size() ? 21 : 3), .id = id});
  check({spec});
}

TEST_P(AppendKv, ADecodeLoopOverPagesEqualsOnePrefill) {
  const std::int64_t prompt = attention_block - 3, length = prompt + (at_full_size() ? attention_segment : 5);
  const AttentionCase model{.heads = 2, .kv_heads = 1, .page_size = 16, .capacity = length, .packed = true};
  const auto step_of = [&](std::int64_t keys, std::int64_t queries) {
    return model.with({{keys, queries}, {keys - 9, std::min(queries, keys - 9), 0, 1}});
  };
  const QueryBits prefill = results_of({step_of(length, length)}).front();

  // The caches are uploaded once, empty. Only `append_kv` fills them.
  const PlacedTensors caches(device(), only(AttentionTrial(step_of(prompt, prompt)).before_appending(), {"k", "v"}));
  for (std::int64_t keys = prompt; keys <= length; ++keys) {
    const Appending step(device(), step_of(keys, keys == prompt ? prompt : 1));
    const Sequences sequences = step.placed.sequences(0);
    append_kv(device(), step.placed["new_k"], step.placed["new_v"], caches["k"], caches["v"], sequences);
    NamedTensors queries = only(step.trial.tensors(), {"q", "out", "lse"});
    const PlacedTensors placed(device(), queries);
    attention(device(), placed["q"], caches["k"], caches["v"], placed["out"],
              {.causal = true, .sequences = sequences, .lse = placed["lse"]});
    placed.download(queries);
    ASSERT_EQ(disagreement(step.trial.bits_of(queries), prefill, keys == prompt ? 2 * prompt - 9 : 2), "");
  }
}

TEST_P(AppendKv, ARecordedCallReplaysOnTheCpu) {
  const Appending call(device(), {.sequences = ragged, .page_size = 16, .packed = true, .max_queries = 2});
  const TemporaryFolder folder;
  Recorder recorder(folder.path() / "trace", {TraceLevel::tensors});
  call.run();
  recorder.finish();
  const ReplayReport report = replay(folder.path() / "trace", "cpu");
  EXPECT_EQ(report.replayed, 1);
  EXPECT_GT(report.compared_elements, 0);
  EXPECT_FALSE(report.mismatch);
}

TEST_P(AppendKv, ATraceHashesTheNewTokensAndNothingElseOfTheCache) {
  const auto hash_of = [&](Unused unused, Values values) {
    const Appending call(device(),
                         {.sequences = ragged, .values = values, .page_size = 16, .packed = true, .unused = unused});
    const TemporaryFolder folder;
    Recorder recorder(folder.path() / "trace");
    call.run();
    recorder.finish();
    return Traced(folder.path() / "trace").calls.at(0).find_tensor("v_cache")->contents.value();
  };
  EXPECT_EQ(hash_of(Unused::nan, Values::ordinary), hash_of(Unused::huge, Values::ordinary));
  EXPECT_NE(hash_of(Unused::nan, Values::ordinary), hash_of(Unused::nan, Values::wide));
}

TEST_P(AppendKv, AFrozenDeviceNeedsAnEarlierCallWithItsStore) {
  const TemporaryFolder store;
  const Device frozen(device().name(), {.store = store.path(), .mode = Mode::frozen});
  const Device other(device().name(), {.store = store.path(), .mode = Mode::off});
  const AttentionCase spec{.sequences = ragged, .page_size = 16, .packed = true};
  const Appending call(frozen, spec);
  if (backend().compiles()) {
    EXPECT_TRUE(fails_with(ErrorKind::unsupported, "make the call once", [&] { call.run(); }));
  }
  const Appending earlier(other, spec);
  earlier.run();
  synchronize(other);
  call.run();
  EXPECT_EQ(call.placed.difference(call.by_reference()), "");
}

INSTANTIATE_TEST_SUITE_P(, AppendKv,
                         testing::Values(DeviceUnderTest{"cpu"}, DeviceUnderTest{"cuda:0"},
                                         DeviceUnderTest{"sim:sm_90a"}, lightly("vulkan:0")),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Slow, AppendKv,
                         testing::Values(DeviceUnderTest{"vulkan:0"}, DeviceUnderTest{"sim:sm_80"},
                                         DeviceUnderTest{"sim:vulkan"}, DeviceUnderTest{"sim:metal"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace samebit::test
