// The reference leaves out the keys, blocks and segments that a row does not see. A tile gives those that another of
// its rows sees a score of minus infinity, and so a weight of +0. That can change only the sign of a zero, which no
// output shows, unless it meets a value that is not finite.
#include "backends/cpu/attention_tile.hpp"

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>
#include <vector>

#include "backends/cpu/attention_schedule.hpp"
#include "backends/cpu/flushing.hpp"
#include "backends/cpu/schedule.hpp"
#include "backends/cpu/scratch.hpp"
#include "contract/attention_formulas.hpp"

namespace samebit::cpu {
namespace {

// Stands for the slots that no row sees, which may hold anything or lie outside the cache.
alignas(64) constexpr std::array<float, max_head_size> zero_head{};

// A row of queries or of weights has room for its powers in its second half.
constexpr int row_powers_offset = max_packed_depth / 2;
static_assert(max_head_size <= row_powers_offset && 2 * attention_block <= row_powers_offset);

void* address_in(const AttentionView& view, DType dtype, std::int64_t offset) {
  return static_cast<std::byte*>(view.data) + offset * size_of(dtype);
}

std::int64_t offset_of_row(const AttentionSequence& sequence, const AttentionView& view, const QueryTile& tile,
                           int row) {
  const std::int64_t group = sequence.call.shape.group();
  const std::int64_t index = tile.first_row + row;
  return sequence.offset_of_query(view, index / group, tile.kv_head * group + index % group);
}

// Of q or out.
Block head_of_row(const AttentionSequence& sequence, const AttentionView& view, const QueryTile& tile, int row) {
  const AttentionCall& call = sequence.call;
  void* first = address_in(view, call.dtype, offset_of_row(sequence, view, tile, row));
  return {first, call.dtype, 0, view.strides[3], 1, call.shape.head_size};
}

void clear(Partials partials, int rows) {
  std::fill(partials.data, partials.channels(rows), 0.0F);
  for (int row = 0; row < rows; ++row) partials.peak(row) = scalar::no_peak;
}

// Takes one tile through its segments.
class SegmentRun {
 public:
  SegmentRun(const TileAttention& attention, const AttentionSequence& sequence, const QueryTile& tile)
      : call_(attention.call),
        kernels_(attention.kernels),
        is_skinny_(attention.is_skinny),
        sequence_(sequence),
        tile_(tile),
        keys_(sequence, tile.first_row, tile.rows),
        head_size_(call_.shape.head_size),
        strips_(ceil_div(tile.rows, strip_rows)) {
    if (uses_matrix_unit(call_.arithmetic.contract)) {
      unit_ = matrix_unit(call_.arithmetic.contract, call_.arithmetic.operands);
    }
    lay_out_scratch();
    pack_queries();
  }

  [[nodiscard]] Partials total() const {
    const Partials total = partials_.from(tile_.rows);
    clear(total, tile_.rows);
    for (std::int64_t index = 0; index < keys_.segments; ++index) {
      compute_segment(index, partials_);
      const Flushing flushing(kernels_.unit_flushes);
      kernels_.attention->join(partials_, tile_.rows, call_.scale, total);
    }
    return total;
  }

  void compute_segment(std::int64_t index, Partials segment) const {
    clear(segment, tile_.rows);
    for (int strip = 0; strip < strips_; ++strip) {
      open_[strip].peaks.fill(scalar::no_peak);
      open_[strip].strands = {};
    }
    const std::int64_t start = keys_.first_segment + index * attention_segment;
    const std::int64_t end = std::min(start + attention_segment, keys_.slots.end);
    std::int64_t first =
        start + std::max<std::int64_t>(keys_.slots.begin - start, 0) / attention_block * attention_block;
    for (CachedBlock keys = cached(call_.k, first); first < end; first += attention_block) {
      keys = is_skinny_ ? add_block_in_place(first, keys, segment) : add_packed_block(first, keys, segment);
    }
    const Flushing flushing(kernels_.unit_flushes);
    for (int strip = 0; strip < strips_; ++strip) {
      kernels_.attention->close(open_[strip], rows_in(strip), segment.from(strip * strip_rows));
    }
  }

 private:
  // One operand of a product, with what a matrix unit needs of it.
  struct Packed {
    float* values;
    float* powers;
    PowerRange range;

    [[nodiscard]] Packed from(int offset) const { return {values + offset, powers + offset, range}; }
  };

  void lay_out_scratch() {
    partials_.head_size = head_size_;
    block_floats_ = attention_block * partials_.width();
    const int open_floats = strips_ * static_cast<int>(sizeof(OpenSegment) / sizeof(float));
    const int query_floats = tile_.rows * packed_pitch;
    const int weight_floats = rows_in(0) * packed_pitch;
    const int partial_floats = 2 * tile_.rows * partials_.pitch();
    auto* next = thread_scratch<float>(Scratch::task,
                                       open_floats + query_floats + weight_floats + partial_floats + 6 * block_floats_);
    const auto take = [&](int floats) { return std::exchange(next, next + floats); };
    open_ = new (take(open_floats)) OpenSegment[strips_];
    queries_ = {take(query_floats), packed_pitch};
    weights_ = {take(weight_floats), packed_pitch};
    partials_.data = take(partial_floats);
    key_panels_ = take(2 * block_floats_);
    value_panels_ = take(2 * block_floats_);
    gathered_ = {take(2 * block_floats_), head_size_};
  }

  [[nodiscard]] int rows_in(int strip) const { return std::min(strip_rows, tile_.rows - strip * strip_rows); }

  void round(float* values, int count) const {
    if (needs_rounding(call_.dtype, call_.arithmetic.operands))
      kernels_.round(call_.arithmetic.operands, values, count);
  }

  [[nodiscard]] Packed packed_rows(float* first, int rows, int depth) const {
    Packed packed{first, first + row_powers_offset, no_powers};
    for (int at = 0; unit_ && at < rows * packed_pitch; at += packed_pitch) {
      kernels_.find_powers(*unit_, packed.values + at, depth, packed.powers + at, packed.range);
    }
    return packed;
  }

  [[nodiscard]] Packed packed_panels(float* panels, int count) const {
    round(panels, count);
    Packed packed{panels, panels + block_floats_, no_powers};
    if (unit_) kernels_.find_powers(*unit_, panels, count, packed.powers, packed.range);
    return packed;
  }

  void pack_queries() {
    for (int row = 0; row < tile_.rows; ++row) {
      kernels_.pack_rows(head_of_row(sequence_, call_.q, tile_, row), {queries_.row(row), packed_pitch});
      round(queries_.row(row), head_size_);
    }
    for (int strip = 0; strip < strips_; ++strip) {
      query_strips_[strip] = packed_rows(queries_.row(strip * strip_rows), rows_in(strip), head_size_);
    }
  }

  // The block of k or v from a slot on. If its channels are not adjacent it is a copy, until the next of that tensor.
  [[nodiscard]] CachedBlock cached(const AttentionView& cache, std::int64_t first) const {
    const bool in_place = cache.strides[3] == 1;
    CachedBlock block{.dtype = in_place ? call_.dtype : DType::f32, .head_size = head_size_};
    block.heads.fill(zero_head.data());
    const std::int64_t end = std::min(first + attention_block, keys_.slots.end);
    const std::int64_t page_size = call_.shape.page_size;
    for (std::int64_t slot = std::max(first, keys_.slots.begin); slot < end;) {
      const int key = static_cast<int>(slot - first);
      const int count = static_cast<int>(std::min(end - slot, page_size - slot % page_size));
      void* head = address_in(cache, call_.dtype, sequence_.offset_of(cache, slot, tile_.kv_head));
      std::int64_t stride = cache.strides[1];
      if (!in_place) {
        const Rows copy{gathered_.row(key + (&cache == &call_.v ? attention_block : 0)), gathered_.pitch};
        kernels_.pack_rows({head, call_.dtype, stride, cache.strides[3], count, head_size_}, copy);
        head = copy.data;
        stride = copy.pitch;
      }
      stride *= size_of(block.dtype);
      for (int i = 0; i < count; ++i) block.heads[key + i] = static_cast<std::byte*>(head) + i * stride;
      slot += count;
    }
    return block;
  }

  [[nodiscard]] SlotRange visible(int row) const {
    return sequence_.visible((tile_.first_row + row) / call_.shape.group());
  }

  // Later rows see later keys, so the first and the last of a strip tell for all.
  [[nodiscard]] bool sees_some(int strip, std::int64_t first) const {
    const int row = strip * strip_rows;
    return visible(row).begin < first + attention_block && visible(row + rows_in(strip) - 1).end > first;
  }
  [[nodiscard]] bool sees_all(int strip, std::int64_t first) const {
    const int row = strip * strip_rows;
    return visible(row + rows_in(strip) - 1).begin <= first && visible(row).end >= first + attention_block;
  }

  void mask_scores(int strip, std::int64_t first) const {
    constexpr float unseen = -std::numeric_limits<float>::infinity();
    const auto key_of = [&](std::int64_t slot) { return std::clamp<std::int64_t>(slot - first, 0, attention_block); };
    for (int row = 0; row < rows_in(strip); ++row) {
      const SlotRange seen = visible(strip * strip_rows + row);
      float* scores = weights_.row(row);
      std::fill(scores, scores + key_of(seen.begin), unseen);
      std::fill(scores + key_of(seen.end), scores + attention_block, unseen);
    }
  }

  void weigh(int strip, std::int64_t first, Partials sums) const {
    if (!sees_all(strip, first)) mask_scores(strip, first);
    const Flushing flushing(kernels_.unit_flushes);
    kernels_.attention->weigh(weights_, rows_in(strip), call_.scale, weight_format(call_.dtype, call_.arithmetic),
                              open_[strip], sums);
  }

  [[nodiscard]] bool products_flush() const { return call_.arithmetic.contract == Contract::fma_ftz; }

  // The channels of each piece of a score. A second piece's sums lie beside the first's.
  [[nodiscard]] int first_of(int piece) const {
    return std::min(piece * static_cast<int>(piece_length(head_size_, pieces_)), head_size_);
  }
  [[nodiscard]] int depth_of(int piece) const { return first_of(piece + 1) - first_of(piece); }
  [[nodiscard]] Rows scores_of(int piece) const {
    return {weights_.data + std::ptrdiff_t{piece} * attention_block, weights_.pitch};
  }

  [[nodiscard]] CachedBlock piece_of(CachedBlock block, int piece) const {
    const int skipped = first_of(piece) * size_of(block.dtype);
    for (const void*& head : block.heads) head = static_cast<const std::byte*>(head) + skipped;
    block.head_size = depth_of(piece);
    return block;
  }

  void add_pieces(int rows) const {
    if (pieces_ == 1) return;
    const Flushing flushing(products_flush());
    for (int row = 0; row < rows; ++row) kernels_.add(scores_of(1).row(row), weights_.row(row), attention_block);
  }

  // These two return the next block's keys, which they have prefetched.
  [[nodiscard]] CachedBlock add_block_in_place(std::int64_t first, const CachedBlock& keys, Partials segment) const {
    const CachedBlock values = cached(call_.v, first);
    for (int row = 0; row < tile_.rows; ++row) std::fill_n(weights_.row(row), pieces_ * attention_block, 0.0F);
    for (int piece = 0; piece < pieces_; ++piece) {
      const Flushing flushing(products_flush());
      kernels_.attention->multiply_keys(queries_.data + first_of(piece), tile_.rows, piece_of(keys, piece),
                                        piece_of(values, piece), scores_of(piece).data);
    }
    add_pieces(tile_.rows);
    weigh(0, first, segment);
    const CachedBlock next = cached(call_.k, first + attention_block);
    const Flushing flushing(products_flush());
    kernels_.attention->multiply_values(weights_.data, tile_.rows, values, next, segment.rows());
    return next;
  }

  [[nodiscard]] CachedBlock add_packed_block(std::int64_t first, const CachedBlock& keys, Partials segment) const {
    const CachedBlock values = cached(call_.v, first);
    int key_floats = 0;
    for (int piece = 0; piece < pieces_; ++piece)
      key_floats +=
          kernels_.attention->pack_keys(piece_of(keys, piece), piece_of(values, piece), key_panels_ + key_floats);
    const CachedBlock next = cached(call_.k, first + attention_block);
    const int value_floats = kernels_.attention->pack_values(values, next, value_panels_);
    const Packed packed_keys = packed_panels(key_panels_, key_floats);
    const Packed packed_values = packed_panels(value_panels_, value_floats);
    for (int strip = 0; strip < strips_; ++strip) {
      if (!sees_some(strip, first)) continue;
      const int rows = rows_in(strip);
      const Partials sums = segment.from(strip * strip_rows);
      for (int piece = 0; piece < pieces_; ++piece) {
        multiply(query_strips_[strip].from(first_of(piece)), packed_keys.from(first_of(piece) * attention_block),
                 {.sums = scores_of(piece),
                  .rows = rows,
                  .cols = attention_block,
                  .depth = depth_of(piece),
                  .from_zero = true});
      }
      add_pieces(rows);
      weigh(strip, first, sums);
      multiply(packed_rows(weights_.data, rows, attention_block), packed_values,
               {.sums = sums.rows(), .rows = rows, .cols = head_size_, .depth = attention_block, .from_zero = false});
    }
    return next;
  }

  void multiply(const Packed& a, const Packed& b, PackedProduct product) const {
    product.a = a.values;
    product.b = b.values;
    if (unit_) return kernels_.multiply_mma(product, {*unit_, a.powers, b.powers, a.range, b.range});
    const Flushing flushing(products_flush());
    kernels_.multiply_fma(product);
  }

  const AttentionCall& call_;
  const Kernels& kernels_;
  bool is_skinny_;
  const AttentionSequence& sequence_;
  QueryTile tile_;
  TileKeys keys_;
  int head_size_, strips_;
  int pieces_ = score_pieces(call_.dtype, call_.arithmetic);
  std::optional<MatrixUnit> unit_;
  std::array<Packed, max_attention_rows / strip_rows> query_strips_{};

  int block_floats_ = 0;
  OpenSegment* open_ = nullptr;  // For each strip.
  Rows queries_{};
  Rows weights_{};       // Of one strip for one block; its scores before that.
  Partials partials_{};  // A segment, and the total.
  float *key_panels_ = nullptr, *value_panels_ = nullptr;
  Rows gathered_{};  // A block of keys, and one of values.
};

bool has_nan(Partials partials, int rows) {
  int count = 0;
  for (int row = 0; row < rows; ++row) {
    const float* channels = partials.channels(row);
    for (int i = 0; i < partials.head_size; ++i) count += std::isnan(channels[i]) ? 1 : 0;
  }
  return count != 0;
}

// A NaN may stem from a value that only another query of the tile sees. A query that has one is computed again alone.
void write(const TileAttention& attention, const AttentionSequence& sequence, const QueryTile& tile, Partials total) {
  const AttentionCall& call = attention.call;
  const std::int64_t group = call.shape.group();
  std::vector<QueryTile> in_doubt;
  for (int first = 0, rows = 0; first < tile.rows; first += rows) {
    rows = static_cast<int>(std::min<std::int64_t>(group - (tile.first_row + first) % group, tile.rows - first));
    if (rows < tile.rows && has_nan(total.from(first), rows)) {
      in_doubt.push_back({tile.sequence, tile.kv_head, tile.first_row + first, rows});
      continue;
    }
    const Flushing flushing(attention.kernels.unit_flushes);
    for (int row = first; row < first + rows; ++row) {
      float* lse =
          call.lse ? static_cast<float*>(call.lse->data) + offset_of_row(sequence, *call.lse, tile, row) : nullptr;
      attention.kernels.attention->write(total.from(row), call.scale, head_of_row(sequence, call.out, tile, row), lse);
    }
  }
  for (const QueryTile& query : in_doubt) attention.compute(query);
}

}  // namespace

TileKeys::TileKeys(const AttentionSequence& sequence, std::int64_t first_row, int rows)
    : slots{sequence.visible(first_row / sequence.call.shape.group()).begin,
            sequence.visible((first_row + rows - 1) / sequence.call.shape.group()).end} {
  if (slots.begin >= slots.end) return;
  first_segment = slots.begin - (slots.begin - sequence.start) % attention_segment;
  segments = ceil_div<std::int64_t>(slots.end - first_segment, attention_segment);
}

void TileAttention::compute(const QueryTile& tile) const {
  const AttentionSequence sequence(call, tile.sequence);
  write(*this, sequence, tile, SegmentRun(*this, sequence, tile).total());
}

void TileAttention::compute_segment(const QueryTile& tile, std::int64_t index, Partials segments) const {
  const AttentionSequence sequence(call, tile.sequence);
  SegmentRun(*this, sequence, tile).compute_segment(index, segments.from(index * tile.rows));
}

void TileAttention::fold(const QueryTile& tile, Partials segments) const {
  const AttentionSequence sequence(call, tile.sequence);
  const TileKeys keys(sequence, tile.first_row, tile.rows);
  const Partials total{thread_scratch<float>(Scratch::task, tile.rows * segments.pitch()), segments.head_size};
  clear(total, tile.rows);
  for (std::int64_t index = 0; index < keys.segments; ++index) {
    const Flushing flushing(kernels.unit_flushes);
    kernels.attention->join(segments.from(index * tile.rows), tile.rows, call.scale, total);
  }
  write(*this, sequence, tile, total);
}

}  // namespace samebit::cpu
