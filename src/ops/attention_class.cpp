#include "ops/attention_class.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>

#include "base/math.hpp"
#include "ops/class_text.hpp"

namespace samebit {
namespace {

/// Up to here, a cache is too short for its length to matter.
constexpr std::int64_t first_bucket_of_slots = 256;

/// To one of eight steps between powers of two, so that it stays in its bucket.
std::int64_t rounded_up(std::int64_t extent, std::int64_t least_step) {
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(extent)));
  return round_up(extent, std::max(power / 8, least_step));
}

}  // namespace

std::string attention_form_text(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  std::string text = fmt::format("heads={} kv_heads={} head_size={}", shape.heads, shape.kv_heads, shape.head_size);
  if (shape.back != unlimited_reach) text += fmt::format(" back={}", shape.back);
  if (shape.ahead != unlimited_reach) text += fmt::format(" ahead={}", shape.ahead);
  if (problem.is_paged) text += fmt::format(" page_size={}", shape.page_size);
  for (const auto& [is_set, name] : {std::pair{shares_cache(problem), "shared"},
                                     {problem.has_q_offsets, "q_offsets"},
                                     {problem.has_kv_starts, "kv_starts"},
                                     {problem.has_kv_lens, "kv_lens"},
                                     {problem.has_lse, "lse"}}) {
    if (is_set) text += fmt::format(" {}=1", name);
  }
  return text + fmt::format(" q={} k={} v={} out={} contract={} operands={}", layout_text(problem.q),
                            layout_text(problem.k), layout_text(problem.v), layout_text(problem.out),
                            name_of(problem.arithmetic.contract), name_of(problem.arithmetic.operands));
}

std::string attention_tuning_class(const AttentionProblem& problem) {
  const std::int64_t slots = with_room_to_grow(problem).shape.capacity();
  return fmt::format("attention batch={} queries={} keys={} {}", bucket_text(problem.shape.batch),
                     bucket_text(problem.shape.queries),
                     slots <= first_bucket_of_slots ? fmt::format("0-{}", first_bucket_of_slots) : bucket_text(slots),
                     attention_form_text(problem));
}

AttentionProblem with_room_to_grow(const AttentionProblem& problem) {
  AttentionProblem grown = problem;
  AttentionShape& shape = grown.shape;
  if (problem.is_paged) {
    shape.pages_each = std::min(rounded_up(shape.pages_each, 1), max_attention_extent / shape.page_size);
  } else {
    shape.page_size = rounded_up(shape.page_size, attention_block);
  }
  if (problem.has_q_offsets) shape.tokens = rounded_up(shape.tokens, 1);
  return grown;
}

AttentionProblem with_extents(const AttentionProblem& problem, std::int64_t batch, std::int64_t queries,
                              std::int64_t slots) {
  AttentionProblem other = problem;
  AttentionShape& shape = other.shape;
  shape.batch = batch;
  shape.queries = queries;
  shape.tokens = problem.has_q_offsets ? std::max(queries, std::min(shape.tokens, batch * queries)) : queries;
  if (problem.is_paged) {
    shape.pages_each = std::max<std::int64_t>(ceil_div(slots, shape.page_size), 1);
  } else {
    shape.pages = shares_cache(problem) ? 1 : batch;
    shape.page_size = slots;
  }
  return other;
}

std::vector<AttentionProblem> attention_ladder(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  std::vector<AttentionProblem> ladder{problem};
  std::set<std::string> classes{attention_tuning_class(problem)};
  const auto add = [&](const AttentionProblem& smaller) {
    if (classes.insert(attention_tuning_class(smaller)).second) ladder.push_back(smaller);
  };
  // The most slots of each bucket, in whole pages.
  std::vector<std::int64_t> lengths{shape.capacity()};
  const std::int64_t step = problem.is_paged ? shape.page_size : 1;
  for (std::int64_t top = first_bucket_of_slots; top < shape.capacity(); top *= 2) {
    std::int64_t slots = top / step * step;
    while (slots > 0 && with_room_to_grow(with_extents(problem, 1, 1, slots)).shape.capacity() > top) slots -= step;
    if (slots > 0) lengths.push_back(slots);
  }
  for (const std::int64_t batch : batch_ladder(shape.batch)) {
    for (const std::int64_t queries : batch_ladder(shape.queries)) {
      for (const std::int64_t slots : lengths) {
        // Causal queries are among their own keys.
        add(with_extents(problem, batch, shape.ahead == 0 && slots > 0 ? std::min(queries, slots) : queries, slots));
      }
    }
  }
  return ladder;
}

}  // namespace samebit
