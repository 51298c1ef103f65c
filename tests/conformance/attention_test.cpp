#include "conformance/attention.hpp"

#include <limits>

#include "ops/arithmetic.hpp"
#include "ops/context.hpp"

namespace samebit::test {
namespace {

constexpr std::int64_t block = attention_block, segment = attention_segment;
constexpr DType f32 = DType::f32, f16 = DType::f16, bf16 = DType::bf16;
constexpr std::int32_t least = std::numeric_limits<std::int32_t>::min(),
                       most = std::numeric_limits<std::int32_t>::max();

const std::vector<TestSequence> decode{{2 * segment + 3}, {block + 1, 1, 0, 1}, {segment, 1, 0, 2}};
/// Its queries end in two segments.
const std::vector<TestSequence> chunk{{segment + 30, block + 6}};

/// Decode and prefill have different default schedules.
std::vector<AttentionCase> in_both_phases(const std::vector<AttentionCase>& cases) {
  std::vector<AttentionCase> both;
  for (const AttentionCase& spec : cases) append(both, {spec.with(decode), spec.with(chunk)});
  return both;
}

TEST_P(Attention, EveryScheduleGivesTheReferencesBits) {
  const AttentionCase model{.heads = 8, .head_size = 128};
  if (light()) return check({AttentionCase().with(chunk)}, Schedules::each_kind);
  // More than one of the tallest tiles, each with whole and masked blocks.
  const TestSequence prefill{segment + 2 * block + 9, at_full_size() ? 270 : block + 6};
  check({model.with(decode), model.with({prefill})}, at_full_size() ? Schedules::all : Schedules::each_kind);
  const AttentionCase serving{.window = segment + 40, .page_size = 16, .packed = true};
  check({serving.with({{2 * segment + 9, 1, -70}, {block, 0, 0, 1}, {segment + 20, block + 3, 5, 2}})},
        Schedules::each_kind);
}

TEST_P(Attention, EveryHeadSizeAndTypeWorks) {
  Cases cases;
  for (const int head_size : {256, 128, 64, 96}) {
    for (const DType dtype : {f32, bf16, f16})
      cases.push_back({.heads = 2, .kv_heads = 1, .head_size = head_size, .dtype = dtype});
  }
  check(in_both_phases(cases));
}

TEST_P(Attention, EveryContractOfTheDeviceWorks) {
  Cases cases;
  for (const ContractOffer& offer : contract_offers(context_of(device()))) {
    if (!offer.refusal.empty()) continue;
    for (const DType dtype : {f16, bf16, f32}) {
      if (std::ranges::count(offer.lacking, dtype == f32 ? Format::tf32 : format_of(dtype)) > 0) continue;
      // Flushing shows only in types with the range of f32.
      if (flushes(offer.contract) && dtype == f16) continue;
      cases.push_back({.heads = 2, .kv_heads = 1, .dtype = dtype, .contract = std::string(name_of(offer.contract))});
      if (flushes(offer.contract)) cases.back().values = Values::subnormal;
    }
  }
  ASSERT_FALSE(cases.empty());
  check(in_both_phases(cases));
}

TEST_P(Attention, ExtremeValuesAndScalesGiveTheReferencesBits) {
  Cases cases;
  for (const DType dtype : {f32, f16, bf16}) {
    for (const float scale : {min_attention_scale, 3.0F, max_attention_scale})
      cases.push_back({.dtype = dtype, .scale = scale});
    // A value that is not finite is outside the promise only where it is masked.
    for (const Values values : all_values)
      cases.push_back(
          {.dtype = dtype, .causal = values != Values::special && values != Values::huge, .values = values});
  }
  for (AttentionCase& spec : cases) spec.sequences = {{segment + 5, 3}, {9, 3, 0, 1}, {block + 1, 3, 0, 2}};
  check(cases);
}

TEST_P(Attention, CausalFullAndWindowedQueriesSeeTheirKeys) {
  Cases cases;
  for (const std::int64_t window :
       {std::int64_t{0}, std::int64_t{1}, std::int64_t{most}, segment + 1, block, block - 27}) {
    for (const bool causal : {true, false}) cases.push_back({.heads = 2, .causal = causal, .window = window});
  }
  cases = in_both_phases(cases);
  // More queries than keys.
  for (const bool causal : {true, false})
    cases.insert(cases.begin(),
                 {.sequences = {{9, block + 6}}, .heads = 2, .causal = causal, .unused = Unused::ordinary});
  check(cases);
}

TEST_P(Attention, AnyGroupOfHeadsWorks) {
  Cases cases =
      in_both_phases({{.heads = 3, .kv_heads = 3}, {.heads = 6, .kv_heads = 1}, {.heads = 14, .kv_heads = 2}});
  // A group that is taller than a tile.
  cases.insert(cases.begin(), {.sequences = {{segment + 1}}, .heads = 71, .kv_heads = 1});
  cases.insert(cases.begin(), {.sequences = {{block + 9, 2}}, .heads = 128, .kv_heads = 1});
  check(cases);
}

TEST_P(Attention, PaddingAndCroppingLeaveTheBitsOfTheWholeSequence) {
  constexpr std::int64_t keys = 2 * segment + 17, window = segment + 30;
  for (const std::int64_t queries : {std::int64_t{1}, block + 6}) {
    if (light() && queries > 1) continue;
    const std::int64_t unseen = keys - queries - window + 1;
    Cases cases;
    for (const std::int64_t start :
         {std::int64_t{0}, std::int64_t{1}, block + 3, segment - 1, std::int64_t{-1}, -unseen})
      cases.push_back({.sequences = {{keys, queries, start}}, .heads = 2, .kv_heads = 1, .window = window});
    const std::vector<QueryBits> results = results_of(cases);
    for (std::size_t i = 1; i < cases.size(); ++i)
      EXPECT_EQ(disagreement(results[i], results[0], queries), "") << cases[i].text();
    check(cases);
  }
}

TEST_P(Attention, ALeftPaddedBatchPrefillsAsEachSequenceAlone) {
  constexpr std::int64_t width = 2 * block + 5;
  const AttentionCase model{.heads = 2, .kv_heads = 1};
  Cases cases{model};
  for (const std::int64_t keys : {width, block, std::int64_t{1}}) {
    const int id = static_cast<int>(keys);
    cases[0].sequences.push_back({keys, width, width - keys, id});
    if (!light() || keys == width) cases.push_back(model.with({{keys, keys, 0, id}}));
  }
  const std::vector<QueryBits> results = results_of(cases);
  for (std::size_t i = 1; i < cases.size(); ++i)
    EXPECT_EQ(disagreement(results[i], results[0], cases[i].sequences[0].keys), "");
  check({cases[0]});
}

TEST_P(Attention, ShuffledPagesOfAnySizeWork) {
  Cases cases =
      in_both_phases({{.page_size = 1}, {.page_size = 16}, {.page_size = 256, .head_major = true}, {.page_size = 48}});
  for (AttentionCase spec : Cases(cases)) {
    // Blocks of keys then start anywhere in a page.
    for (TestSequence& sequence : spec.sequences) sequence.start = 7 + 30 * sequence.id;
    cases.push_back(spec);
  }
  check(cases);
}

TEST_P(Attention, AnyStridesGiveTheSameBits) {
  const Placement odd{.gap = 3, .offset = 1}, aligned{.gap = 8, .offset = 8}, by_channel{.transposed = true};
  const Placement backwards{.step = -2, .run_order = -1, .batch_order = -1};
  check(in_both_phases({{.head_major = true, .q = aligned, .k = aligned, .v = aligned, .out = aligned},
                        {.q = odd, .out = by_channel},
                        {.head_major = true, .v = by_channel},
                        {.dtype = f32, .q = by_channel, .k = odd, .v = {.gap = 2}, .out = odd},
                        {.page_size = 16, .k = {.gap = 4, .offset = 4}, .v = odd, .integers = backwards},
                        {.q = backwards, .k = backwards, .v = odd, .out = backwards, .integers = odd}}));
}

TEST_P(Attention, LengthsTheBatchAxisAndLseMayBeLeftOut) {
  const AttentionCase bare{.bare = true};
  check({bare.with({{segment + 1}}), bare.with({{block, block}, {block, block, 0, 1}}), bare.with(chunk)});
}

TEST_P(Attention, PackedQueriesMayHaveEmptySequences) {
  const std::vector<TestSequence> ragged{
      {block, 0},   {segment + 9, 1, 0, 1}, {0, 0, 0, 2}, {block + 9, block + 9, 3, 3},
      {0, 2, 0, 4}, {90, 17, 0, 5},         {5, 0, 0, 6}};
  check({{.sequences = ragged, .packed = true, .max_queries = 1},
         {.sequences = ragged, .packed = true, .max_queries = 17},
         {.sequences = ragged, .causal = false, .packed = true, .max_queries = block + 9},
         {.sequences = ragged, .page_size = 16, .packed = true}});
}

TEST_P(Attention, BadIntegersAreClampedAndReachNothingOutside) {
  const auto lengths = [](SequenceIntegers& integers) {
    integers.kv_lens = {-1, most, least, 1 << 20, block, block};
    integers.kv_starts = {0, -3, most, least, block + 1, most};
  };
  const auto pages = [](SequenceIntegers& integers) {
    constexpr std::array bad{-1, most, least, 1 << 20, 1000};
    for (std::size_t i = 0; i < integers.page_table.size(); i += 2) integers.page_table[i] = bad.at(i % bad.size());
  };
  // No two sequences get the same token, whose output would then be either's.
  const auto offsets = [](SequenceIntegers& integers) { integers.q_offsets = {least, -5, 3, most, 2, least, -1}; };
  const auto everything = [&](SequenceIntegers& integers) {
    lengths(integers);
    pages(integers);
    offsets(integers);
  };
  Cases cases;
  for (const std::int64_t queries : {1, 20}) {
    const auto add = [&](AttentionCase spec, const std::function<void(SequenceIntegers&)>& alter) {
      for (int id = 0; id < 6; ++id) spec.sequences.push_back({block + 9 * id, queries, 0, id});
      spec.alter = alter;
      // Any slot may become a token, and a masked token must be finite. The guard bands are still NaN.
      spec.unused = Unused::ordinary;
      cases.push_back(spec);
    };
    add({}, lengths);
    add({.page_size = 16}, lengths);
    add({.page_size = 16}, pages);
    add({.packed = true}, offsets);
    add({.page_size = 16, .packed = true}, everything);
  }
  check(cases, light() ? Schedules::by_default : Schedules::each_kind);
}

TEST_P(Attention, TheCpuReproducesARealPrefillAndDecode) {
  const std::int64_t tokens = on_gpu() ? 2 * segment + 40 : block + 6, keys = on_gpu() ? 8192 : 2 * segment + 3;
  AttentionCase model;
  if (at_full_size()) model = {.heads = 32, .kv_heads = 8, .head_size = 128};
  model.contract = name_of(resolve_arithmetic(context_of(device()), {bf16, bf16}).contract);
  const Cases cases{model.with({{tokens, tokens}}), model.with({{keys}, {keys / 3, 1, 0, 1}})};
  // On the CPU itself, the reference stands in for another device.
  if (on_cpu()) return check(cases);
  const Device cpu("cpu");
  const std::vector<QueryBits> results = results_of(cases);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const AttentionTrial trial(cases[i]);
    PlacedAttention replayed(cpu, trial);
    replayed.run();
    EXPECT_EQ(disagreement(replayed.bits(), results[i], i == 0 ? tokens : 2), "") << cases[i].text();
  }
}

}  // namespace
}  // namespace samebit::test
