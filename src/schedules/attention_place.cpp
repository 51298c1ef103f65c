#include "schedules/attention_place.hpp"

namespace samebit {
namespace {

using ir::Expr;

Expr clamped(const Expr& value, const Expr& low, const Expr& high) { return max(min(value, high), low); }

}  // namespace

SequencePlace::SequencePlace(ir::KernelBuilder& kernel, const AttentionProblem& problem, const AttentionInterface& in,
                             const Expr& sequence)
    : index(sequence), queries(in.queries), problem_(problem), in_(in) {
  const auto read = [&](const char* name, int tensor, const Expr& at, const Expr& low, const Expr& high) {
    return kernel.define(name, clamped(element_of(in.declared, tensor, {at}), low, high));
  };
  Expr count = in.tokens;
  if (problem.has_q_offsets) {
    first_token_ = read("first_token", in.q_offsets, index, 0, in.tokens);
    count = read("end_token", in.q_offsets, index + 1, first_token_, in.tokens) - first_token_;
    queries = kernel.define("queries", min(count, in.queries));
  }
  end = kernel.define("capacity", in.page_size * in.pages_each);
  if (problem.has_kv_lens) end = read("end", in.kv_lens, index, 0, end);
  if (problem.has_kv_starts) start = read("start", in.kv_starts, index, -static_cast<int>(max_attention_extent), end);
  first_slot_ = kernel.define("first_slot", end - count);
}

Expr SequencePlace::begin_of(const Expr& query) const { return max(first_slot_ + query - in_.back, max(start, 0)); }
Expr SequencePlace::end_of(const Expr& query) const { return min(first_slot_ + query + in_.ahead + 1, end); }

std::vector<Expr> SequencePlace::coordinates_of(const Expr& query, const Expr& head) const {
  return {problem_.has_q_offsets ? 0 : index, max(first_token_ + query, 0), head};
}

TilePlace::Work TilePlace::declare_work(ir::KernelBuilder& kernel) const {
  const AttentionConfig& config = design_.config;
  Work work;
  work.row = kernel.tile_axis("rows_behind", in_.queries * config.heads, config.rows);
  work.head = kernel.tile_axis("first_head", in_.kv_heads * in_.group, config.heads);
  if (config.split) work.segment = kernel.tile_axis("segment", in_.segments, 1);
  work.sequence = kernel.tile_axis("sequence", in_.batch, 1);
  return work;
}

TilePlace::TilePlace(ir::KernelBuilder& kernel, const AttentionDesign& design, const AttentionInterface& in)
    : design_(design), in_(in), work_(declare_work(kernel)), sequence_(kernel, design.problem, in, work_.sequence) {
  const AttentionConfig& config = design.config;
  // The last queries see the most keys, so their tiles start first, and the tile that is not full is another.
  end_row_ = kernel.define("end_row", sequence_.queries * config.heads - work_.row);
  first_row_ = kernel.define("first_row", max(end_row_ - config.rows, 0));
  kv_head_ = kernel.define("kv_head", max(work_.head / in.group, 0));
  const Expr first = kernel.define("first_query", query_of(0));
  const Expr last = kernel.define("last_query", max(end_row_ - 1, 0) / config.heads);
  const Expr begin = kernel.define("begin", sequence_.begin_of(first));
  const Expr end = kernel.define("finish", sequence_.end_of(last));
  Expr first_block = sequence_.part_with(begin, attention_block);
  Expr end_block = sequence_.part_with(end + (attention_block - 1), attention_block);
  const int blocks_each = attention_segment / attention_block;
  if (config.split) {
    const Expr own = kernel.define("own_block", (sequence_.first_segment() + work_.segment) * blocks_each);
    first_block = max(first_block, own);
    end_block = min(end_block, own + blocks_each);
  }
  first_block_ = kernel.define("first_block", first_block);
  // The bound never binds. It says how long the loop can be, where a driver limits that.
  const Expr reached = min(in.page_size * in.pages_each, in.back + in.ahead + config.rows);
  const Expr most = min(reached / attention_block + 2, config.split ? blocks_each : int{max_extent});
  steps_ = kernel.define("steps", min(select(less(begin, end), max(end_block - first_block_, 0), 0), most));
  used_from_ = kernel.define("used_from", sequence_.begin_of(0));
  // As steps, these cost the loop one comparison each.
  const Expr first_slot = kernel.define("first_key", slot_of(0));
  const auto steps_before = [&](const char* name, const Expr& slot, int extra) {
    return kernel.define(name, (max(slot - first_slot, 0) + extra) / attention_block);
  };
  unmasked_ = {steps_before("first_unmasked", sequence_.begin_of(last), attention_block - 1),
               steps_before("end_unmasked", sequence_.end_of(first), 0)};
  used_ = {steps_before("first_used", used_from_, attention_block - 1), steps_before("end_used", sequence_.end, 0)};
}

Expr TilePlace::head_of(const Expr& row) const {
  return max(work_.head + (first_row_ + row) % design_.config.heads, 0);
}

Expr TilePlace::steps_up_to(const Expr& row) const {
  const Expr keys = max(sequence_.end_of(query_of(row)) - slot_of(0), 0);
  return min(tiles_of(keys, attention_block), steps_);
}

Expr TilePlace::slot_of(const Expr& step) const { return sequence_.start + (first_block_ + step) * attention_block; }

Expr TilePlace::turns_segment(const Expr& step) const {
  return less(0, step) & equal((first_block_ + step) % (attention_segment / attention_block), 0);
}

Expr TilePlace::is_used(const Expr& slot) const { return less(used_from_ - 1, slot) & less(slot, sequence_.end); }

ir::GlobalTile TilePlace::query_tile(const Expr& channel) const {
  const Expr row = builtin(ir::Fn::row);
  std::vector<Expr> origin = sequence_.coordinates_of(query_of(row), head_of(row));
  origin[1] = select(has(row), origin[1], in_.tokens);
  origin.push_back(channel);
  return {.tensor = "q", .origin = std::move(origin), .row_axis = 1, .col_axis = 3, .gathered_run = 1};
}

Expr TilePlace::page_of(const Expr& slot) const {
  if (!design_.problem.is_paged) return min(sequence_.index, in_.pages - 1);
  const Expr entry = max(slot, 0) / static_cast<int>(design_.problem.shape.page_size);
  return clamped(element_of(in_.declared, in_.page_table, {sequence_.index, entry}), 0, in_.pages - 1);
}

ir::GlobalTile TilePlace::cache_tile(const char* tensor, const Expr& step, const Expr& key, const Expr& channel) const {
  const AttentionProblem& problem = design_.problem;
  const Expr row = key + builtin(ir::Fn::row), slot = slot_of(step) + row;
  const Expr within = problem.is_paged ? slot % static_cast<int>(problem.shape.page_size) : max(slot, 0);
  const Expr is_wanted = key.constant() == 0 ? is_used(slot) : is_used(slot) & less(row, attention_block);
  return {.tensor = tensor,
          .origin = {page_of(slot), select(is_wanted, within, in_.page_size), kv_head_, channel},
          .row_axis = 1,
          .col_axis = 3,
          .gathered_run = 1};
}

ir::GlobalTile TilePlace::cache_boxes(const char* tensor, const Expr& step) const {
  const AttentionProblem& problem = design_.problem;
  const Expr slot = slot_of(step) + builtin(ir::Fn::row);
  const Expr within = problem.is_paged ? slot % static_cast<int>(problem.shape.page_size) : slot;
  return {.tensor = tensor,
          .origin = {page_of(slot), within, kv_head_, 0},
          .row_axis = 1,
          .col_axis = 3,
          .gathered_run = design_.box_rows};
}

}  // namespace samebit
