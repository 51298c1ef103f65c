#include <fmt/core.h>

#include <memory>

#include "base/math.hpp"
#include "schedules/attention_parts.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// Two rings bring whole blocks of keys and of values. The math warps take each block through both products.
class WholeKernel {
 public:
  WholeKernel(const AttentionDesign& design, const AttentionInterface& in)
      : design_(design), config_(design.config), in_(in), kernel_(name_of(config_)), place_(kernel_, design, in) {
    const int moved = design.moved_registers();
    const int loader_registers = config_.warps() == 8 ? 40 : 32;
    math_ = kernel_.role("math", config_.warps(), moved);
    loader_ =
        config_.has_loader() ? kernel_.role("loader", moved != 0 ? 4 : 1, moved != 0 ? loader_registers : 0) : math_;
    kernel_.kernel().blocks_per_multiprocessor = design.resident_blocks();
    queries_ = kernel_.region(design.queries);
    keys_ = kernel_.region(design.keys);
    values_ = kernel_.region(design.values);
    key_ring_ = kernel_.ring("keys", {keys_}, loader_, math_);
    value_ring_ = kernel_.ring("values", {values_}, loader_, math_);
    scores_ = kernel_.fragment("scores", DType::f32, LayoutKind::accumulator, design.scores);
    sums_ = kernel_.fragment("sums", DType::f32, LayoutKind::accumulator, design.sums);
    weight_slices_ = slices("weights", design.sums, attention_block);
    // wgmma reads the queries from shared memory. Given registers that no loop changes, ptxas 13.0 may reuse them.
    if (is_asynchronous()) return;
    query_slices_ = slices("queries", design.scores, head_size());
    key_slice_ = kernel_.fragment("key_slice", dtype(), LayoutKind::operand_b, design.scores, depth_of(head_size()));
    value_slice_ =
        kernel_.fragment("value_slice", dtype(), LayoutKind::operand_b, design.sums, depth_of(attention_block));
  }

  KernelSchedule build() {
    kernel_.when(config_.split ? place_.has(0) & less(0, place_.steps()) : place_.has(0), [&] { tile(); });
    return kernel_.finish();
  }

 private:
  [[nodiscard]] bool is_asynchronous() const { return design_.instruction->is_asynchronous(); }
  [[nodiscard]] int head_size() const { return design_.problem.shape.head_size; }
  [[nodiscard]] DType dtype() const { return design_.problem.dtype(); }
  /// Of one Mma. mma.sync needs its other operand in registers too, so it takes a little at a time.
  [[nodiscard]] int depth_of(int whole) const { return is_asynchronous() ? whole : design_.instruction->k; }

  std::vector<FragmentTile> slices(const std::string& name, const Tiling& tiling, int whole) {
    std::vector<FragmentTile> fragments;
    for (int first = 0; first < whole; first += depth_of(whole)) {
      fragments.push_back(kernel_.fragment(fmt::format("{}_from_{}", name, first), dtype(), LayoutKind::operand_a,
                                           tiling, depth_of(whole)));
    }
    return fragments;
  }

  void threads(const std::function<void(ThreadCode&)>& body) { kernel_.per_thread(in_.declared, body); }

  void tile() {
    kernel_.as_role(math_, [&] { begin(); });
    if (config_.has_loader()) {
      kernel_.loop("load", place_.steps(), [&](const Expr& step) { load(step); });
      kernel_.as_role(math_, [&] {
        if (config_.overlap) return kernel_.when(less(0, place_.steps()), [&] { overlap_steps(); });
        take_own_steps();
      });
    } else {
      kernel_.loop("step", place_.steps(), [&](const Expr& step) {
        load(step);
        take(step);
      });
    }
    kernel_.as_role(math_, [&] {
      threads([&](ThreadCode& code) {
        weights_->close(code);
        totals_->finish(code, closed());
      });
    });
  }

  void begin() {
    kernel_.add(Copy{queries_, place_.query_tile(0), Engine::async_copy});
    threads([&](ThreadCode& code) {
      const symbolic::Sharpness sharpness = sharpness_in(code, in_);
      const HeldRows held(make_layout(LayoutKind::accumulator, design_.scores, 0).value_or(Layout{}), config_.rows);
      weights_ = std::make_unique<SegmentWeights>(code, design_, place_, held, code.registers_of(scores_), sharpness);
      totals_ = std::make_unique<SegmentSums>(code, design_, in_, place_, sums_, sharpness);
      code.add(Commit{Queue::copies});
      code.add(Wait{Queue::copies, 0});
      show_to_all(code);
    });
    for (int index = 0; index < std::ssize(query_slices_); ++index)
      kernel_.add(Copy{query_slices_[index], queries_.at(0, index * depth_of(head_size()))});
  }

  void show_to_all(ThreadCode& code) const {
    if (config_.has_loader()) code.add(Fence{FenceKind::async_proxy});
    code.barrier(config_.has_loader() ? Scope::role : Scope::block);
  }

  void load(const Expr& step) {
    const auto fill = [&](const Ring& ring, const SharedTile& tile, const char* tensor) {
      kernel_.produce(ring, [&] {
        kernel_.add(config_.has_loader() ? Copy{tile, place_.cache_boxes(tensor, step), Engine::tensor_copy}
                                         : Copy{tile, place_.cache_tile(tensor, step, 0, 0), Engine::async_copy});
      });
    };
    fill(key_ring_, keys_, "k");
    fill(value_ring_, values_, "v");
  }

  void multiply_keys() {
    kernel_.add(Acquire{key_ring_.name, End::consumer});
    if (is_asynchronous()) return kernel_.add(Mma{scores_, queries_, keys_, head_size(), true});
    const int depth = depth_of(head_size());
    for (int index = 0; index * depth < head_size(); ++index) {
      kernel_.add(Copy{key_slice_, keys_.at(0, index * depth)});
      kernel_.add(Mma{scores_, query_slices_[index], key_slice_, depth, index == 0});
    }
  }

  /// TMA has loaded whatever unused slots hold, and a weight of zero does not hide a NaN.
  void clear_unused_values(ThreadCode& code, const Expr& step) {
    const int per_chunk = 16 / size_of(dtype()), chunks = head_size() / per_chunk;
    code.when(place_.has_unused(step), [&] {
      const Expr first = code.let("first", place_.slot_of(step));
      // The ring already orders these stores after the last lap's reads, but compute-sanitizer cannot see that.
      code.barrier(Scope::role);
      code.loop("turn", ceil_div(attention_block * chunks, design_.threads()), [&](const Expr& turn) {
        const Expr chunk = code.let("chunk", turn * design_.threads() + ThreadCode::thread());
        const Expr key = code.let("key", chunk / chunks % attention_block);
        code.when(less(chunk, attention_block * chunks) & equal(place_.is_used(first + key), 0), [&] {
          code.add(Store{code.shared(values_, key, chunk % chunks * per_chunk), {0, 0, 0, 0}, 16});
        });
      });
      show_to_all(code);
    });
  }

  void acquire_values(const Expr& step) {
    kernel_.add(Acquire{value_ring_.name, End::consumer});
    if (config_.has_loader()) threads([&](ThreadCode& code) { clear_unused_values(code, step); });
  }

  void multiply_values(const Expr& step) {
    acquire_values(step);
    const SharedTile by_channel{values_.region, true};
    if (is_asynchronous()) return kernel_.add(Mma{sums_, weight_slices_[0], by_channel, attention_block});
    const int depth = depth_of(attention_block);
    for (int index = 0; index * depth < attention_block; ++index) {
      kernel_.add(Copy{value_slice_, by_channel.at(0, index * depth)});
      kernel_.add(Mma{sums_, weight_slices_[index], value_slice_, depth});
    }
  }

  void release(const Ring& ring, int products_in_flight = 0) {
    if (is_asynchronous()) kernel_.add(MmaWait{products_in_flight});
    kernel_.add(Release{ring.name, End::consumer});
  }

  /// A thread holds the same places of the scores and of the next product's first operand.
  void round_weights(ThreadCode& code) {
    const int depth = depth_of(attention_block);
    const Layout from = make_layout(LayoutKind::accumulator, design_.scores, 0).value_or(Layout{});
    const Layout to = make_layout(LayoutKind::operand_a, design_.sums, depth).value_or(Layout{});
    const Words scores = code.registers_of(scores_);
    for (int index = 0; index * depth < attention_block; ++index) {
      for (int word = 0; word < to.size() / 2; ++word) {
        const Position<int> place = offset_of(to.elements, 2 * word);
        const Expr first = from.element_at({place.row, place.col + index * depth});
        code.set(code.registers_of(weight_slices_[index]).at(word),
                 place.row < config_.rows ? pack(dtype(), scores[first], scores[first + 1]) : 0);
      }
    }
  }

  static SegmentSums::OfRow of_row(const Words& words) {
    return [words](ThreadCode& /*code*/, const Expr& row) { return words[row]; };
  }

  [[nodiscard]] SegmentSums::Closed closed() const {
    return {of_row(weights_->closed_peak), of_row(weights_->closed_sum)};
  }

  void if_segment_turns(ThreadCode& code, const Expr& step, const ThreadCode::Body& body) {
    if (!config_.split) code.when(place_.turns_segment(step), body);
  }

  void take(const Expr& step) {
    threads([&](ThreadCode& code) {
      if_segment_turns(code, step, [&] {
        weights_->close(code);
        totals_->fold(code, closed());
      });
    });
    multiply_keys();
    release(key_ring_);
    threads([&](ThreadCode& code) {
      weights_->weigh(code, step);
      round_weights(code);
      // A new segment has nothing to decay. Only wgmma's kernels gain more than the branch costs.
      const Expr goes_on = is_asynchronous() ? less(0, step) & equal(place_.turns_segment(step), 0) : 1;
      code.when(goes_on, [&] { totals_->decay(code, of_row(weights_->decay)); });
    });
    multiply_values(step);
    release(value_ring_);
  }

  /// Warps whose queries end before the tile's only hand the last stages on.
  void take_own_steps() {
    const int together = design_.instruction->warps, rows_each = together * design_.instruction->m;
    const bool ends_early = config_.warps_down > together && design_.sums.repeats(Axis::row) == 1;
    const Expr last_row = builtin(Fn::warp) % config_.warps_down / together * rows_each + (rows_each - 1);
    const Expr steps = ends_early ? kernel_.define("own_steps", place_.steps_up_to(last_row)) : place_.steps();
    kernel_.loop("step", steps, [&](const Expr& step) { take(step); });
    if (!ends_early) return;
    kernel_.loop("skipped", place_.steps() - steps, [&](const Expr& skipped) {
      kernel_.consume(key_ring_, [] {});
      acquire_values(steps + skipped);
      kernel_.add(Release{value_ring_.name, End::consumer});
    });
  }

  /// Each turn multiplies the last step's values behind this step's keys. No product stays in flight as the loop
  /// turns, or ptxas would run every one alone.
  void overlap_steps() {
    const auto weigh = [&](ThreadCode& code, const Expr& step) {
      weights_->weigh(code, step);
      // The branch also keeps ptxas from moving the wait for the values' product ahead of the weights.
      code.when(config_.split ? 0 : place_.turns_segment(step + 1) & less(step + 1, place_.steps()),
                [&] { weights_->close(code); });
    };
    multiply_keys();
    release(key_ring_);
    threads([&](ThreadCode& code) {
      weigh(code, 0);
      round_weights(code);
    });
    kernel_.loop("step", place_.steps() - 1, [&](const Expr& last) {
      const Expr step = last + 1;
      multiply_keys();
      threads([&](ThreadCode& code) { totals_->decay(code, of_row(weights_->decay)); });
      multiply_values(last);
      release(key_ring_, 1);
      threads([&](ThreadCode& code) { weigh(code, step); });
      release(value_ring_);
      threads([&](ThreadCode& code) {
        round_weights(code);
        if_segment_turns(code, step, [&] { totals_->fold(code, closed()); });
      });
    });
    threads([&](ThreadCode& code) { totals_->decay(code, of_row(weights_->decay)); });
    multiply_values(place_.steps() - 1);
    release(value_ring_);
  }

  const AttentionDesign& design_;
  const AttentionConfig& config_;
  const AttentionInterface& in_;
  KernelBuilder kernel_;
  TilePlace place_;
  std::string math_, loader_;
  SharedTile queries_, keys_, values_;
  Ring key_ring_, value_ring_;
  FragmentTile scores_, sums_, key_slice_, value_slice_;
  std::vector<FragmentTile> query_slices_, weight_slices_;
  std::unique_ptr<SegmentWeights> weights_;
  std::unique_ptr<SegmentSums> totals_;
};

}  // namespace

ir::KernelSchedule build_whole_attention(const AttentionDesign& design, const AttentionInterface& in) {
  return WholeKernel(design, in).build();
}

}  // namespace samebit
