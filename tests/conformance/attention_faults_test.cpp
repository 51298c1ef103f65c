// Failures that users of other attention kernels have reported.
#include <algorithm>

#include "conformance/attention.hpp"

namespace samebit::test {
namespace {

constexpr std::int64_t block = attention_block, segment = attention_segment;

/// Emulated GPUs get one small layout, so that the tests share their kernels.
AttentionCase model_for(bool at_full_size) {
  if (at_full_size) return {.heads = 32, .kv_heads = 8, .head_size = 128};
  return {.heads = 2, .kv_heads = 1, .page_size = 16, .packed = true};
}

TEST_P(AttentionFaults, DecodeAtEveryLengthEqualsThatRowOfOnePrefill) {
  std::vector<std::int64_t> lengths{1, block, block + 1};
  if (!light()) append(lengths, {segment, segment + 1});
  if (at_full_size()) {
    lengths = {segment - 1, segment, segment + 1, 2 * segment, 2 * segment + 1};
    for (std::int64_t length = 1; length <= 300; ++length) lengths.push_back(length);
  }
  const std::int64_t longest = std::ranges::max(lengths);
  AttentionCase model = model_for(at_full_size());
  Cases cases{model.with({{longest, longest}})};
  for (const std::int64_t length : lengths) {
    model.bare = at_full_size() && length % 3 == 0;
    cases.push_back(model.with({{length}}));
  }
  const std::vector<QueryBits> results = results_of(cases);
  for (std::size_t i = 1; i < cases.size(); ++i)
    EXPECT_EQ(disagreement(results[i], results[0], 1), "") << cases[i].text();
  check({model.with({{2 * segment + 1}})});
}

TEST_P(AttentionFaults, ASequenceIsTheSameInAnyBatchChunksAndPages) {
  const bool is_full = at_full_size();
  const std::int64_t length = is_full ? 1500 : segment + 7, longer = is_full ? 8192 : segment + 3 * block;
  // An emulated GPU prefills only the last tokens, which span two segments.
  const std::int64_t queries = is_full ? length : 20;
  const AttentionCase model = model_for(is_full);
  AttentionCase paged = model, packed = model;
  paged.page_size = packed.page_size = 16;
  packed.packed = true;

  Cases cases{model.with({{length, queries}})};
  std::vector<std::int64_t> shared{queries};
  const auto add = [&](const AttentionCase& spec, const std::vector<TestSequence>& sequences) {
    cases.push_back(spec.with(sequences));
    shared.push_back(std::ranges::find(sequences, 0, &TestSequence::id)->queries);
  };
  const auto batch_of = [&](int size, const TestSequence& own) {
    std::vector<TestSequence> sequences;
    for (int id = 1; id < size; ++id) sequences.push_back({.keys = 1 + id * 47 % length, .id = id});
    sequences.insert(sequences.begin() + size / 2, own);
    return sequences;
  };
  add(model, {{length}});
  for (const int size : is_full ? std::vector{32, 33} : std::vector{3}) add(model, batch_of(size, {length}));
  add(model, {{.keys = longer, .id = 1}, {length}});
  using Cut = std::vector<std::int64_t>;
  for (const Cut& cut : is_full ? std::vector<Cut>{{1024, 476}, {248, 1024, 228}} : std::vector<Cut>{{1, 19}}) {
    std::int64_t done = length - queries;
    for (const std::int64_t chunk : cut) add(model, {{done += chunk, chunk}});
  }
  if (is_full) {
    add(paged, batch_of(33, {length}));
    add(packed, batch_of(32, {length, 476}));
    add(packed, {{.keys = longer, .queries = 19, .id = 1}, {length, length}});
  }
  const std::vector<QueryBits> results = results_of(cases);
  for (std::size_t i = 1; i < cases.size(); ++i)
    EXPECT_EQ(disagreement(results[i], results[0], shared[i]), "") << cases[i].text();
}

TEST_P(AttentionFaults, UnusedSlotsHaveNoEffectAndNoKeysGiveZeros) {
  Cases cases;
  for (const Unused unused : {Unused::ordinary, Unused::nan, Unused::infinity, Unused::huge}) {
    for (const std::int64_t queries : {1, 5}) {
      if (!at_full_size() && (queries == 1) != (unused == Unused::infinity)) continue;
      AttentionCase spec = model_for(at_full_size())
                               .with({{0, queries}, {block + 7, queries, 0, 1}, {block - 3, queries, block + 9, 2}});
      spec.unused = unused;
      cases.push_back(spec);
      spec.page_size = 16;
      if (at_full_size()) cases.push_back(spec);
    }
  }
  for (const AttentionCase& spec : cases) {
    // The reference reads no unused slot, so it is enough to see that it has zeros where they belong.
    const AttentionTrial trial(spec);
    const NamedTensors expected = trial.expected(device());
    const AttentionView out = expected.at("out").view(4);
    const auto* first = static_cast<const std::uint16_t*>(out.data);
    const std::int64_t count = spec.sequences[0].queries * spec.heads * spec.head_size;
    ASSERT_EQ(std::count(first, first + count, 0), count);
  }
  if (!light()) return check(cases);
  for (const AttentionCase& spec : cases) check({spec});
}

}  // namespace
}  // namespace samebit::test
