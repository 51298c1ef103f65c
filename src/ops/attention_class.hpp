#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "contract/attention.hpp"

namespace samebit {

/// The problems that share a winner. Sequences, queries and the slots of a sequence go by buckets.
std::string attention_tuning_class(const AttentionProblem& problem);

/// The problem with its slots, and its packed tokens, rounded up by an eighth at most: a cache that grows by a token
/// at each step then keeps its route. Whatever can run the result can run the problem, in no more workspace.
AttentionProblem with_room_to_grow(const AttentionProblem& problem);

/// The problem with other numbers of sequences and queries, and at least so many slots for each.
AttentionProblem with_extents(const AttentionProblem& problem, std::int64_t batch, std::int64_t queries,
                              std::int64_t slots);

/// One problem for each class of the calls with up to as many sequences, queries and slots, this one first.
std::vector<AttentionProblem> attention_ladder(const AttentionProblem& problem);

/// Whether several sequences lie in one contiguous cache.
inline bool shares_cache(const AttentionProblem& problem) {
  return !problem.is_paged && problem.shape.pages < problem.shape.batch;
}

/// The slots that one sequence can be expected to fill: its share, if sequences are packed into one cache.
inline std::int64_t usual_slots(const AttentionProblem& problem) {
  const bool is_packed = shares_cache(problem) && problem.has_kv_starts && problem.has_kv_lens;
  return problem.shape.capacity() / (is_packed ? problem.shape.batch : 1);
}

/// What the class says but for the buckets.
std::string attention_form_text(const AttentionProblem& problem);

}  // namespace samebit
