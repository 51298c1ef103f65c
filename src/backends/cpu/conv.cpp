#include "backends/cpu/conv.hpp"

#include <algorithm>

#include "backends/cpu/conv_schedule.hpp"
#include "backends/cpu/conv_tile.hpp"
#include "backends/cpu/machine.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/threads.hpp"
#include "base/error.hpp"

namespace samebit::cpu {
namespace {

class ConvRun {
 public:
  ConvRun(const Machine& machine, const ConvCall& call, const Schedule& schedule, bool transposed)
      : machine_(machine),
        call_(call),
        schedule_(schedule),
        transposed_(transposed),
        phases_(count_phases(call.direction, call.shape)),
        first_(product(0)),
        threads_(threads_worth_waking()) {}

  void run() const {
    if (const int parts = count_parts(); parts > 1) return run_split(parts);
    const Tiling tiles = tiling(threads_);
    // A task takes its tile through all the phases, because their outputs share cache lines.
    for_each_task(threads_, tiles.count(), [&](std::int64_t index) {
      compute_conv_tile(first_, schedule_.k, *machine_.kernels, tiles.tile(index));
      for (std::int64_t phase = 1; phase < phases_; ++phase) compute_what_remains(product(phase), tiles.tile(index));
    });
  }

 private:
  [[nodiscard]] ConvProduct product(std::int64_t phase) const {
    if (schedule_.family == Family::depthwise) return depthwise_product_of(call_, phase);
    return transposed_ ? product_of(call_, phase).transposed() : product_of(call_, phase);
  }

  [[nodiscard]] std::int64_t phase_outputs() const {
    return call_.shape.groups * first_.out.rows.size() * first_.out.cols.size();
  }

  [[nodiscard]] int threads_worth_waking() const {
    // Storing an output takes as long as several multiply-adds, and so does an emulated one, or one whose operands are
    // loaded for it alone.
    constexpr std::int64_t several = 8;
    const bool is_slow = uses_matrix_unit(call_.arithmetic.contract) || schedule_.family == Family::depthwise;
    return machine_.threads_for(phase_outputs(), (first_.k + several) * (is_slow ? several : 1) * phases_);
  }

  [[nodiscard]] Tiling tiling(int threads) const {
    std::int64_t batch = call_.shape.groups, n = first_.out.cols.size();
    if (schedule_.family == Family::depthwise) std::swap(batch, n);
    return {batch, first_.out.rows.size(), n, call_.arithmetic.k_pieces, schedule_, threads};
  }

  // A later phase may have fewer pixels than the first, for which the tiles were cut.
  void compute_what_remains(const ConvProduct& phase, Tile tile) const {
    tile.rows = static_cast<int>(std::min<std::int64_t>(tile.rows, phase.out.rows.size() - tile.row));
    if (transposed_) tile.cols = static_cast<int>(std::min<std::int64_t>(tile.cols, phase.out.cols.size() - tile.col));
    if (tile.rows > 0 && tile.cols > 0) compute_conv_tile(phase, schedule_.k, *machine_.kernels, tile);
  }

  // A weight gradient has few outputs and a long K. Smaller tiles would each load the same windows, so threads share
  // out subtrees of the pieces first.
  [[nodiscard]] int count_parts() const {
    if (threads_ == 1 || phases_ > 1) return 1;
    constexpr int tasks_per_thread = 4;
    const std::int64_t tiles = tiling(1).count();
    const std::int64_t fitting = machine_.prepared_bytes / size_of(DType::f32) / phase_outputs();
    int parts = 1;
    while (parts * tiles < tasks_per_thread * threads_ &&
           2 * parts <= std::min<std::int64_t>(call_.arithmetic.k_pieces, fitting)) {
      parts *= 2;
    }
    return parts;
  }

  // A part's sums pass through the epilogue to f32. That changes only what the last epilogue would change too.
  void run_split(int parts) const {
    const std::int64_t m = first_.out.rows.size(), n = first_.out.cols.size(), groups = call_.shape.groups;
    const std::int64_t part_floats = phase_outputs();
    const std::int64_t part_length = first_.piece_length * (call_.arithmetic.k_pieces / parts);
    const bool lanes_are_groups = schedule_.family == Family::depthwise;
    const WindowMatrix sums{.data = thread_scratch<float>(Scratch::segments, parts * part_floats),
                            .rows = WindowAxis({m, {n * groups}}),
                            .cols = WindowAxis({n, {lanes_are_groups ? groups : 1}}),
                            .groups = WindowAxis({groups, {lanes_are_groups ? 1 : n}})};
    const Tiling tiles = tiling(ceil_div(threads_, parts));
    for_each_task(threads_, tiles.count() * parts, [&](std::int64_t index) {
      ConvProduct part = first_;
      part.bias.reset();
      part.out = sums;
      part.out.origin.offset = index % parts * part_floats;
      part.first_k = std::min(index % parts * part_length, first_.k);
      part.k = std::min(part_length, first_.k - part.first_k);
      compute_conv_tile(part, schedule_.k, *machine_.kernels, tiles.tile(index / parts));
    });
    const Tiling folds = tiling(threads_);
    for_each_task(threads_, folds.count(), [&](std::int64_t index) {
      fold_conv_tile(first_, sums, parts, part_floats, schedule_.family, *machine_.kernels, folds.tile(index));
    });
  }

  const Machine& machine_;
  const ConvCall& call_;
  Schedule schedule_;
  bool transposed_;
  std::int64_t phases_;
  ConvProduct first_;
  int threads_;
};

}  // namespace

void conv_on(const Machine& machine, const ConvCall& call, std::string_view schedule) {
  const ConvProblem problem = problem_of(call);
  const std::optional<Schedule> parsed = parse_schedule(schedule);
  if (const std::string refusal = cpu_conv_refusal(problem, schedule); !parsed || !refusal.empty()) {
    fail(parsed ? ErrorKind::unsupported : ErrorKind::bad_input, "{}: {}", name_of(call.direction), refusal);
  }
  if (flushes(call.arithmetic.contract) && !machine.kernels->unit_flushes) return reference_conv(call);
  ConvRun(machine, call, *parsed, runs_transposed(problem, parsed->family)).run();
}

}  // namespace samebit::cpu

namespace samebit {

void cpu_conv(const ConvCall& call, std::string_view schedule) { cpu::conv_on(cpu::this_machine(), call, schedule); }

}  // namespace samebit
