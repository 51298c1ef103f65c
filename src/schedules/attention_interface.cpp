#include "schedules/attention_interface.hpp"

#include <algorithm>
#include <bit>

#include "base/math.hpp"
#include "compiler/ir/builder.hpp"
#include "schedules/attention.hpp"

namespace samebit {

using ir::Expr;

AttentionInterface::AttentionInterface(const AttentionProblem& problem, int packed_heads, bool is_split) {
  const AttentionShape& shape = problem.shape;
  declared.flushes = flushes(problem.arithmetic.contract);
  const auto scalar = [&](const char* name, std::int64_t minimum, std::int64_t maximum) {
    return declare(declared, ir::Scalar{name, ir::Type::i32, static_cast<int>(minimum), static_cast<int>(maximum)});
  };
  batch = scalar("batch", 1, max_attention_extent);
  tokens = scalar("tokens", 1, max_attention_extent);
  queries = scalar("queries", 1, max_attention_extent);
  kv_heads = scalar("kv_heads", 1, max_attention_heads);
  group = scalar("group", packed_heads, max_attention_heads);
  pages = scalar("pages", 1, max_attention_extent);
  // A kernel divides by a constant size of page.
  page_size = problem.is_paged ? scalar("page_size", shape.page_size, shape.page_size)
                               : scalar("page_size", 0, max_attention_extent);
  pages_each =
      problem.is_paged ? scalar("pages_each", 1, max_attention_extent / shape.page_size) : scalar("pages_each", 1, 1);
  back = scalar("back", 0, unlimited_reach);
  ahead = scalar("ahead", 0, unlimited_reach);
  segments = scalar("segments", 1, max_attention_extent / attention_segment + 1);
  scale = declare(declared, ir::Scalar{"scale", ir::Type::f32});
  if (packed_heads > 1)
    declared.requirements.push_back({equal(group % packed_heads, 0), "the packed heads must divide a group"});
  declared.requirements.push_back(
      problem.has_q_offsets ? ir::Requirement{less(queries, tokens + 1), "a sequence has no more queries than q"}
                            : ir::Requirement{equal(queries, tokens), "every token of q is a query"});

  const Expr heads = kv_heads * group, q_batch = problem.has_q_offsets ? 1 : batch;
  const auto of_heads = [&](const char* name, const OperandLayout& layout, ir::Use use, std::vector<Expr> extents) {
    extents.emplace_back(shape.head_size);
    const bool is_dense = layout.contiguous == Contiguous::along_row;
    return declare(declared, ir::GlobalTensor{name, layout.dtype, use, std::move(extents), is_dense ? 3 : -1,
                                              is_dense ? layout.vector_bytes : 0});
  };
  const auto optional = [&](bool is_present, const ir::GlobalTensor& tensor) {
    return declare(declared, is_present ? tensor : ir::GlobalTensor{tensor.name});
  };
  const auto integers = [&](const char* name, bool is_present, std::vector<Expr> extents, const Expr& stand_in) {
    return optional(is_present,
                    {.name = name, .dtype = DType::i32, .extents = std::move(extents), .stand_in = stand_in});
  };
  q = of_heads("q", problem.q, ir::Use::input, {q_batch, tokens, heads});
  k = of_heads("k", problem.k, ir::Use::input, {pages, page_size, kv_heads});
  v = of_heads("v", problem.v, ir::Use::input, {pages, page_size, kv_heads});
  // To the verifier, sequence 0 fills its cache, 1 is padded and short, 2 is cropped, and 3 is empty.
  const Expr sequence = builtin(ir::Fn::row);
  q_offsets = integers("q_offsets", problem.has_q_offsets, {batch + 1}, sequence * queries);
  kv_starts = integers("kv_starts", problem.has_kv_starts, {batch},
                       select(equal(sequence, 2), 5 - attention_segment, sequence * 3));
  kv_lens = integers("kv_lens", problem.has_kv_lens, {batch},
                     select(equal(sequence, 3), 0, page_size * pages_each - sequence));
  page_table = integers("page_table", problem.is_paged, {batch, pages_each}, sequence - 1);
  out = of_heads("out", problem.out, ir::Use::output, {q_batch, tokens, heads});
  lse = optional(problem.has_lse, {"lse", DType::f32, ir::Use::output, {q_batch, tokens, heads}});
  const std::vector<Expr> of_partials{batch * queries, heads, segments, shape.head_size + partial_tail};
  partials = optional(is_split, {"partials", DType::f32, ir::Use::scratch, of_partials, 3, 16});
}

std::int64_t visible_segments(const AttentionShape& shape, bool has_kv_starts) {
  const std::int64_t reached = std::min(shape.capacity(), shape.back + shape.queries + shape.ahead);
  // Keys that do not begin a segment may touch one more.
  const bool is_aligned = !has_kv_starts && reached == shape.capacity();
  return std::max<std::int64_t>(
      ceil_div<std::int64_t>(reached + (is_aligned ? 0 : attention_segment - 1), attention_segment), 1);
}

Arguments gpu_attention_arguments(const AttentionCall& call, void* workspace) {
  const AttentionShape& shape = call.shape;
  const std::int64_t segments = visible_segments(shape, call.kv_starts.has_value());
  Arguments arguments;
  auto* scalar = arguments.scalars.data();
  for (const std::int64_t value : {shape.batch, shape.tokens, shape.queries, shape.kv_heads, shape.group(), shape.pages,
                                   shape.page_size, shape.pages_each, shape.back, shape.ahead, segments}) {
    *scalar++ = static_cast<std::int32_t>(value);
  }
  *scalar = std::bit_cast<std::int32_t>(call.scale);
  TensorArgument* tensor = arguments.tensors.data();
  const auto pass = [&](const auto&... views) {
    const auto pass_one = [&](const AttentionView& view) { *tensor++ = {view.data, view.strides}; };
    (pass_one(std::optional<AttentionView>(views).value_or(AttentionView{})), ...);
  };
  pass(call.q, call.k, call.v, call.q_offsets, call.kv_starts, call.kv_lens, call.page_table, call.out, call.lse);
  const std::int64_t width = shape.head_size + partial_tail;
  *tensor = {workspace, {shape.heads * segments * width, segments * width, width, 1}};
  return arguments;
}

}  // namespace samebit
