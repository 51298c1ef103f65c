#include "schedules/attention_cases.hpp"

#include "base/math.hpp"
#include "schedules/attention.hpp"

namespace samebit {

decltype(Arguments::scalars) attention_scalars(const AttentionProblem& problem, const AttentionShape& shape) {
  AttentionCall call{.shape = shape};
  if (problem.has_kv_starts) call.kv_starts.emplace();
  return gpu_attention_arguments(call, nullptr).scalars;
}

std::vector<decltype(Arguments::scalars)> attention_edge_cases(const AttentionDesign& design) {
  const AttentionProblem& problem = design.problem;
  const AttentionConfig& config = design.config;
  const auto with = [&](std::int64_t batch, std::int64_t queries, std::int64_t keys, std::int64_t back) {
    const std::int64_t page_size = problem.is_paged ? problem.shape.page_size : keys;
    return attention_scalars(problem, {.batch = batch,
                                       .tokens = problem.has_q_offsets ? batch * queries : queries,
                                       .queries = queries,
                                       .heads = config.heads,
                                       .head_size = problem.shape.head_size,
                                       .page_size = page_size,
                                       .pages_each = ceil_div(keys, page_size),
                                       .back = back,
                                       .ahead = 0});
  };
  // A window that ends just past a segment takes a ring round more than once, through both edges and a fold.
  const std::int64_t laps = (config.stages + 1) * std::int64_t{attention_block};
  const bool is_ragged = problem.has_kv_lens || problem.has_kv_starts;
  return {with(1, 1, attention_segment + attention_block + 3, config.split ? laps + attention_block : laps),
          with(1, config.rows / config.heads + 1, 3, attention_block), with(is_ragged ? 4 : 1, 1, 9, attention_block)};
}

}  // namespace samebit
