#include "ops/attention_scratch.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "ops/attention_class.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

using Shape = ScratchMatrix::Shape;
using Values = std::vector<std::int32_t>;

/// The eighths of the cache that growing lengths fill. kv_lens holds a set of lengths for each.
constexpr std::array<std::int64_t, 3> timed_eighths{8, 1, 4};
constexpr std::int64_t ragged_kinds = 4;
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

std::int64_t query_batch(const AttentionProblem& problem) { return problem.has_q_offsets ? 1 : problem.shape.batch; }

/// A caller's pool of pages may fill the device. Sequences that share a gibibyte of pages still find them cold.
AttentionProblem with_small_pool(AttentionProblem problem) {
  if (!problem.is_paged) return problem;
  AttentionShape& shape = problem.shape;
  const std::int64_t page_bytes = shape.page_size * shape.kv_heads * shape.head_size * size_of(problem.dtype());
  shape.pages = std::min({shape.pages, shape.batch * shape.pages_each, ceil_div(std::int64_t{1} << 30, page_bytes)});
  return problem;
}

// The leading axis is the batch, where it cannot overflow.
Shape shape_of_queries(const AttentionProblem& problem, const OperandLayout& layout) {
  return {query_batch(problem), problem.shape.tokens * problem.shape.heads, problem.shape.head_size, layout};
}
Shape shape_of_cache(const AttentionProblem& problem, const OperandLayout& layout) {
  return {problem.shape.pages, problem.shape.page_size * problem.shape.kv_heads, problem.shape.head_size, layout};
}
Shape shape_of_lse(const AttentionProblem& problem) {
  return {query_batch(problem), problem.shape.tokens * problem.shape.heads, 1, {DType::f32}};
}

Shape as_rows(const Shape& shape) { return {1, shape.batch * shape.rows, shape.cols, shape.layout}; }

int copies_of_caches(const Backend& backend, const AttentionProblem& problem, AttentionScratch::Caches caches) {
  if (caches == AttentionScratch::Caches::warm || !is_decode(problem.shape)) return 1;
  return copies_to_stay_cold(backend, 2 * shape_of_cache(problem, problem.k).bytes());
}

AttentionView view_of(const ScratchMatrix& matrix, std::int64_t tokens, std::int64_t heads) {
  const MatrixView rows = matrix.view();
  return {rows.data, {tokens * heads * rows.row_stride, heads * rows.row_stride, rows.row_stride, rows.col_stride}};
}

/// Any real but NaN and infinity, which a masked token must not hold. `kind` picks wide, subnormal or tied values.
float finite_extreme(std::int64_t kind, std::uint32_t noise, DType dtype) {
  const float ordinary = 2 * share_of(noise) - 1;
  if (kind == 1) return std::ldexp(ordinary, (dtype == DType::f16 ? -12 : -124) - static_cast<int>(noise % 8));
  return kind == 2 ? std::round(ordinary) : std::ldexp(ordinary, static_cast<int>(noise % 10) - 7);
}

float extreme_query(std::int64_t row, std::int64_t col, DType dtype) {
  constexpr std::int64_t kinds = 7;
  const std::uint32_t noise = noise_at(0, row, col);
  const float value = finite_extreme(row % kinds, noise, dtype);
  // Most weights underflow in the first of these, and all but the peak's in the second.
  if (row % kinds == 3) return 16 * value;
  if (row % kinds == 4) return std::ldexp(value, dtype == DType::f16 ? 12 : 40);
  return row % (2 * kinds) == kinds - 1 && col == 2 ? not_a_number : value;
}

}  // namespace

double AttentionScratch::output_bytes(const AttentionProblem& problem) {
  return shape_of_queries(problem, problem.out).allocated_bytes() +
         (problem.has_lse ? shape_of_lse(problem).allocated_bytes() : 0);
}

double AttentionScratch::bytes_for(const Backend& backend, const AttentionProblem& problem, Caches caches) {
  const AttentionProblem held = with_small_pool(problem);
  const int copies = copies_of_caches(backend, held, caches);
  const auto integers = static_cast<double>(problem.shape.batch * (problem.shape.pages_each + 5));
  return shape_of_queries(held, held.q).allocated_bytes() + shape_of_cache(held, held.k).allocated_bytes(copies) +
         shape_of_cache(held, held.v).allocated_bytes(copies) + output_bytes(held) +
         2 * integers * sizeof(std::int32_t);
}

int AttentionScratch::timed_lengths(const AttentionProblem& problem) {
  return problem.has_kv_lens ? static_cast<int>(timed_eighths.size()) : 1;
}

double AttentionScratch::timed_share(const AttentionProblem& problem) {
  const AttentionShape& shape = problem.shape;
  double pairs = 0;
  for (const std::int64_t eighths : std::span(timed_eighths).first(timed_lengths(problem))) {
    const std::int64_t slots = std::max(shape.capacity() * eighths / 8, std::min(shape.queries, shape.capacity()));
    pairs += std::max(attended_pairs(with_extents(problem, shape.batch, shape.queries, slots)), 1.0);
  }
  return pairs / timed_lengths(problem) / std::max(attended_pairs(problem), 1.0);
}

AttentionScratch::AttentionScratch(Backend& backend, const AttentionProblem& problem, std::size_t workspace_bytes,
                                   Caches caches)
    : backend_(backend),
      problem_(with_small_pool(problem)),
      cache_copies_(copies_of_caches(backend, problem_, caches)),
      q_(backend, as_rows(shape_of_queries(problem_, problem.q))),
      k_(backend, as_rows(shape_of_cache(problem_, problem.k)), cache_copies_),
      v_(backend, as_rows(shape_of_cache(problem_, problem.v)), cache_copies_),
      out_(backend, as_rows(shape_of_queries(problem_, problem.out))),
      workspace_(backend, workspace_bytes) {
  const AttentionShape& shape = problem_.shape;
  // The usual scale would make the weights of random keys nearly equal, which hides their order.
  call_ = {.shape = shape,
           .dtype = problem.dtype(),
           .q = view_of(q_, shape.tokens, shape.heads),
           .out = view_of(out_, shape.tokens, shape.heads),
           .k = view_of(k_, shape.page_size, shape.kv_heads),
           .v = view_of(v_, shape.page_size, shape.kv_heads),
           .scale = 0.75F,
           .arithmetic = problem.arithmetic};
  if (problem.has_lse) {
    call_.lse = view_of(lse_.emplace(backend, as_rows(shape_of_lse(problem_))), shape.tokens, shape.heads);
    call_.lse->strides[3] = 0;
  }
  host_call_ = call_;
}

void AttentionScratch::place(std::optional<AttentionView> AttentionCall::*view, Values values) {
  const std::size_t bytes = values.size() * sizeof(std::int32_t);
  Integers& placed = integers_.emplace_back(Integers{std::move(values), backend_.allocate(bytes)});
  backend_.upload(placed.on_device.get(), placed.values.data(), bytes);
  using Strides = decltype(AttentionView::strides);
  const Strides strides = view == &AttentionCall::page_table ? Strides{call_.shape.pages_each, 1} : Strides{1};
  call_.*view = {placed.on_device.get(), strides};
  host_call_.*view = {placed.values.data(), strides};
}

Values AttentionScratch::shuffled_pages() const {
  const AttentionShape& shape = call_.shape;
  Values table(shape.batch * shape.pages_each);
  // std::shuffle differs between libraries, and a check's digest must not.
  std::minstd_rand random;
  for (std::size_t i = 0; i < table.size(); ++i) {
    table[i] = static_cast<std::int32_t>(i % shape.pages);
    std::swap(table[i], table[random() % (i + 1)]);
  }
  return table;
}

void AttentionScratch::place_full_sequences() {
  const AttentionShape& shape = call_.shape;
  const std::int64_t slots = usual_slots(problem_);
  Values offsets{0}, starts, lengths;
  for (std::int64_t index = 0; index < shape.batch; ++index) {
    // The first sequence has the most queries, and the others share the rest.
    const std::int64_t share = index == 0 ? shape.queries : (shape.tokens - offsets.back()) / (shape.batch - index);
    offsets.push_back(static_cast<std::int32_t>(offsets.back() + std::min(share, shape.queries)));
    starts.push_back(static_cast<std::int32_t>(slots < shape.capacity() ? index * slots : 0));
    if (!problem_.has_q_offsets) offsets.back() = 0;
  }
  for (const std::int64_t eighths : timed_eighths) {
    const std::int64_t length = std::max(slots * eighths / 8, std::min(shape.queries, slots));
    for (const std::int32_t start : starts) lengths.push_back(static_cast<std::int32_t>(start + length));
  }
  if (problem_.has_q_offsets) place(&AttentionCall::q_offsets, std::move(offsets));
  if (problem_.has_kv_starts) place(&AttentionCall::kv_starts, std::move(starts));
  if (problem_.has_kv_lens) place(&AttentionCall::kv_lens, std::move(lengths));
  if (problem_.is_paged) place(&AttentionCall::page_table, shuffled_pages());
}

// Sequence 0 is cropped just before a segment ends, and too long. 1 is padded and short, 2 has no query, and 3 no key.
void AttentionScratch::place_ragged_sequences() {
  const AttentionShape& shape = call_.shape;
  const auto queries = static_cast<std::int32_t>(shape.queries), slots = static_cast<std::int32_t>(shape.capacity());
  const std::int32_t short_length = std::min(slots, attention_block + 11);
  const auto for_each_sequence = [&](const std::array<std::int32_t, ragged_kinds>& kinds) {
    Values values(shape.batch);
    for (std::size_t index = 0; index < values.size(); ++index) values[index] = kinds.at(index % kinds.size());
    return values;
  };
  if (problem_.has_q_offsets) {
    // No sequence owns the first token, nor the last one's queries beyond the most.
    Values offsets{1};
    for (const std::int32_t count : for_each_sequence({queries, 1, 0, queries}))
      offsets.push_back(offsets.back() + count);
    offsets.back() = std::numeric_limits<std::int32_t>::max();
    place(&AttentionCall::q_offsets, std::move(offsets));
  }
  if (problem_.has_kv_starts) {
    const std::int32_t cropped = std::max(slots - 2 * attention_block, 0) + attention_block + 5 - 2 * attention_segment;
    place(&AttentionCall::kv_starts, for_each_sequence({std::min(cropped, -3), 7, 0, slots + 1}));
  }
  if (problem_.has_kv_lens) place(&AttentionCall::kv_lens, for_each_sequence({slots + 9, short_length, 1, -1}));
  if (!problem_.is_paged) return;
  Values table = shuffled_pages();
  table.front() = -1;
  table.back() = table[shape.pages_each - 1] = std::numeric_limits<std::int32_t>::max();
  place(&AttentionCall::page_table, std::move(table));
}

bool AttentionScratch::randomise(const Deadline& deadline) {
  place_full_sequences();
  return q_.randomise(1, deadline) && k_.randomise(2, deadline) && v_.randomise(3, deadline);
}

void AttentionScratch::fill_extreme() {
  const IeeeEnvironment environment;
  place_ragged_sequences();
  const AttentionShape& shape = call_.shape;
  std::vector<bool> is_real(shape.pages * shape.page_size);
  for (std::int64_t index = 0; index < shape.batch; ++index) {
    const AttentionSequence held = sequence(index);
    for (std::int64_t slot = std::max<std::int64_t>(held.start, 0); slot < held.end; ++slot)
      is_real[cached_row_of(held, slot, 0) / shape.kv_heads] = true;
  }
  q_.assign([&](std::int64_t row, std::int64_t col) { return extreme_query(row, col, call_.dtype); });
  // Some keys are tied or tiny throughout, and some channels of every value.
  k_.assign([&](std::int64_t row, std::int64_t col) {
    return is_real[row / shape.kv_heads] ? finite_extreme(row % 5, noise_at(1, row, col), call_.dtype) : not_a_number;
  });
  v_.assign([&](std::int64_t row, std::int64_t col) {
    return is_real[row / shape.kv_heads] ? finite_extreme(col % 5, noise_at(2, row, col), call_.dtype) : not_a_number;
  });
}

std::int64_t AttentionScratch::row_of(const AttentionSequence& sequence, std::int64_t query, std::int64_t head) const {
  return sequence.offset_of_query(call_.q, query, head) / call_.q.strides[2];
}

std::int64_t AttentionScratch::cached_row_of(const AttentionSequence& sequence, std::int64_t slot,
                                             std::int64_t kv_head) const {
  return sequence.offset_of(call_.k, slot, kv_head) / call_.k.strides[2];
}

void AttentionScratch::run(const AttentionKernel& kernel) {
  backend_.fill(out_.memory().data(), poison, out_.memory().size());
  if (lse_) backend_.fill(lse_->memory().data(), poison, lse_->memory().size());
  workspace_.poison_all();
  kernel(call_, workspace_.data(), backend_.own_stream());
  backend_.synchronize(backend_.own_stream());
}

Stopwatch AttentionScratch::stopwatch(AttentionKernel kernel, int launches, Lengths lengths) {
  const int sets = lengths == Lengths::growing ? timed_lengths(problem_) : 1;
  const Stopwatch all = backend_.stopwatch([this, kernel = std::move(kernel), launches, sets](Stream stream) {
    AttentionCall call = call_;
    for (int launch = 0; launch < launches * sets; ++launch) {
      next_copy_ = (next_copy_ + 1) % cache_copies_;
      call.k.data = k_.view(next_copy_).data;
      call.v.data = v_.view(next_copy_).data;
      if (call_.kv_lens && call.kv_lens)
        call.kv_lens->data = static_cast<std::int32_t*>(call_.kv_lens->data) + launch % sets * call.shape.batch;
      kernel(call, workspace_.data(), stream);
    }
  });
  return [all, sets] { return all() / sets; };
}

AttentionProblem corner_of(const AttentionProblem& problem, std::int64_t most_queries, std::int64_t slots) {
  const bool is_ragged = problem.has_kv_lens || problem.has_kv_starts || problem.has_q_offsets;
  const std::int64_t queries = std::min(problem.shape.queries, most_queries);
  AttentionProblem corner =
      with_extents(problem, is_ragged ? ragged_kinds : std::min<std::int64_t>(problem.shape.batch, 2), queries, slots);
  AttentionShape& shape = corner.shape;
  if (problem.has_q_offsets) shape.tokens = 2 * queries + 3;
  if (problem.is_paged) shape.pages = shape.batch * shape.pages_each;
  shape.kv_heads = 1;
  shape.heads = problem.shape.group();
  // A window keeps an edge inside the corner.
  for (std::int64_t* reach : {&shape.back, &shape.ahead}) {
    if (*reach != unlimited_reach) *reach = std::min<std::int64_t>(*reach, attention_block + 9);
  }
  return corner;
}

}  // namespace samebit
