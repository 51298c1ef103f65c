// Shares a call's tiles, or their segments, among the threads.
#include "backends/cpu/attention.hpp"

#include <algorithm>
#include <span>

#include "backends/cpu/attention_schedule.hpp"
#include "backends/cpu/attention_tile.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/threads.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

// Some rows of one sequence: a tile for each head of the cache.
struct Band {
  std::int64_t sequence, first_row;
  int rows;
  TileKeys keys;

  [[nodiscard]] QueryTile tile(std::int64_t kv_head) const { return {sequence, kv_head, first_row, rows}; }
  // Fetching a key, or writing an output, takes as long as several rows' products with a key.
  [[nodiscard]] std::int64_t work() const {
    constexpr int several = 8;
    return (rows + several) * (std::max<std::int64_t>(keys.slots.end - keys.slots.begin, 0) + several);
  }
};

// A sequence's last rows come first: they see the most, and the threads should end on short tasks.
std::vector<Band> bands_of(const AttentionCall& call, int most_rows) {
  std::vector<Band> bands;
  for (std::int64_t index = 0; index < call.shape.batch; ++index) {
    const AttentionSequence sequence(call, index);
    for (std::int64_t end = sequence.queries * call.shape.group(); end > 0; end -= most_rows) {
      const int rows = static_cast<int>(std::min<std::int64_t>(most_rows, end));
      bands.push_back({index, end - rows, rows, {sequence, end - rows, rows}});
    }
  }
  return bands;
}

int threads_worth_waking(const Machine& machine, const AttentionCall& call, std::span<const Band> bands) {
  std::int64_t work = 0;
  for (const Band& band : bands) work = std::min(work + band.work(), max_extent);
  const int emulation = uses_matrix_unit(call.arithmetic.contract) ? 8 : 1;
  return machine.threads_for(work, call.shape.kv_heads * 2 * call.shape.head_size * emulation);
}

void compute_by_definition(const AttentionCall& call, const QueryTile& tile) {
  const AttentionSequence sequence(call, tile.sequence);
  const std::int64_t group = call.shape.group();
  for (std::int64_t row = tile.first_row; row < tile.first_row + tile.rows; ++row) {
    reference_attention(sequence, row / group, tile.kv_head * group + row % group);
  }
}

// Computes the segments of as many bands as fit in memory, and at least one's, then folds them. Returns the other
// bands.
std::span<const Band> split_some(const Machine& machine, const TileAttention& attention, std::span<const Band> bands) {
  const std::int64_t heads = attention.call.shape.kv_heads;
  Partials memory{nullptr, attention.call.shape.head_size};
  const std::int64_t fitting_rows = machine.prepared_bytes / (memory.pitch() * std::int64_t{sizeof(float)});
  // Of each band, and of the end.
  std::vector<std::int64_t> first_segments{0}, first_rows{0};
  for (const Band& band : bands) {
    const std::int64_t rows = first_rows.back() + heads * band.keys.segments * band.rows;
    if (rows > fitting_rows && first_rows.size() > 1) break;
    first_rows.push_back(rows);
    first_segments.push_back(first_segments.back() + band.keys.segments);
  }
  const std::int64_t count = std::ssize(first_rows) - 1;
  memory.data = thread_scratch<float>(Scratch::segments, first_rows.back() * memory.pitch());
  const auto segments_of = [&](std::int64_t band, std::int64_t head) {
    return memory.from(first_rows[band] + head * bands[band].keys.segments * bands[band].rows);
  };

  const int threads = threads_worth_waking(machine, attention.call, bands.first(count));
  // A segment's heads come one after another, since they usually share their pages of memory.
  for_each_task(threads, first_segments.back() * heads, [&](std::int64_t task) {
    const std::int64_t segment = task / heads, head = task % heads;
    const auto band =
        std::upper_bound(first_segments.begin(), first_segments.end(), segment) - first_segments.begin() - 1;
    attention.compute_segment(bands[band].tile(head), segment - first_segments[band], segments_of(band, head));
  });
  for_each_task(threads, count * heads, [&](std::int64_t task) {
    attention.fold(bands[task / heads].tile(task % heads), segments_of(task / heads, task % heads));
  });
  return bands.subspan(count);
}

void run(const Machine& machine, const AttentionCall& call, const AttentionSchedule& schedule) {
  const std::vector<Band> bands = bands_of(call, schedule.rows);
  const TileAttention attention{call, *machine.kernels, schedule.is_skinny};
  const bool has_kernels = call.arithmetic.contract != Contract::fma_ftz || machine.kernels->unit_flushes;
  if (schedule.splits && has_kernels) {
    for (std::span<const Band> rest = bands; !rest.empty();) rest = split_some(machine, attention, rest);
    return;
  }
  // One head's tiles come one after another, and find its keys and values in the caches.
  const std::int64_t count = std::ssize(bands);
  for_each_task(threads_worth_waking(machine, call, bands), count * call.shape.kv_heads, [&](std::int64_t task) {
    const QueryTile tile = bands[task % count].tile(task / count);
    has_kernels ? attention.compute(tile) : compute_by_definition(call, tile);
  });
}

}  // namespace

void attention_on(const Machine& machine, const AttentionCall& call, std::string_view schedule) {
  const std::optional<AttentionSchedule> parsed = parse_attention_schedule(schedule);
  if (const std::string why = cpu_attention_refusal(problem_of(call), schedule); !parsed || !why.empty()) {
    fail(parsed ? ErrorKind::unsupported : ErrorKind::bad_input, "attention: {}", why);
  }
  run(machine, call, *parsed);
}

}  // namespace samebit::cpu

namespace samebit {

void cpu_attention(const AttentionCall& call, std::string_view schedule) {
  cpu::attention_on(cpu::this_machine(), call, schedule);
}

}  // namespace samebit
