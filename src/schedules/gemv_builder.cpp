#include "schedules/gemv_builder.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// Combines the lanes' sums in the contract's order, and stores the tile.
class Gemv {
 public:
  Gemv(ThreadCode& code, GemvFrame& frame, const Target& target)
      : code_(code), frame_(frame), config_(frame.config), target_(target) {
    place_threads();
    frame.sums = code.registers("sums", Type::f32, own_sums());
    if (config_.gathers())
      partials_ = code.kernel().region({"partials", DType::f32, config_.lanes, tile_size(), 1, 0, 16});
  }

  void sum_pieces() {
    clear(frame_.sums, own_sums());
    run(*chain_step(code_, frame_), tiles_of(frame_.in.piece_length, config_.k), [] {});
    if (config_.gathers()) {
      publish();
      const Words parts = code_.registers("parts", Type::f32, config_.lanes);
      return share_out(code_, tile_size(), config_.warps, [&](const Expr& /*turn*/, const Expr& item) {
        code_.repeat("lane", config_.lanes,
                     [&](const Expr& lane) { code_.load(parts.at(lane), code_.shared(partials_, lane, item), 4); });
        for (int gap = 1; gap < config_.lanes; gap *= 2) {
          code_.repeat("pair", config_.lanes / gap / 2, [&](const Expr& pair) {
            code_.set(parts.at(pair * 2 * gap), parts[pair * 2 * gap] + parts[pair * 2 * gap + gap]);
          });
        }
        store(item / config_.n, item % config_.n, parts[0]);
      });
    }
    const Words sums = frame_.sums;
    for (int gap = 1; gap < config_.lanes; gap *= 2) {
      code_.repeat("sum", own_sums(),
                   [&](const Expr& index) { code_.set(sums.at(index), sums[index] + from_lane(gap, sums[index])); });
    }
    store_own(sums);
  }

  void sum_panels() {
    const int count = config_.gathers() ? ceil_div(tile_size(), config_.threads()) : own_sums();
    const Words totals = code_.registers("totals", Type::f32, count);
    clear(totals, count);
    run(*panel_step(code_, frame_), tiles_of(frame_.in.k, config_.lanes * panel_depth),
        [&] { config_.gathers() ? add_gathered(totals) : add_shuffled(totals); });
    if (!config_.gathers()) return store_own(totals);
    share_out(code_, tile_size(), config_.warps,
              [&](const Expr& turn, const Expr& item) { store(item / config_.n, item % config_.n, totals[turn]); });
  }

 private:
  [[nodiscard]] int tile_size() const { return config_.m * config_.n; }
  [[nodiscard]] int own_sums() const { return frame_.tokens * frame_.outputs; }

  void clear(const Words& words, int count) {
    code_.repeat("word", count, [&](const Expr& index) { code_.set(words.at(index), real(0)); });
  }

  /// The first step's loads are in flight while the norm's factors are worked out.
  void run(GemvStep& step, const Expr& steps, const ThreadCode::Body& end_step) {
    frame_.activations.prepare(code_, target_, Scope::block, [&] {
      step.load_activations(0);
      step.load_weights(0);
    });
    // Sums that meet in shared memory at each step have a barrier on either side, which serves the activations too.
    const bool meets_each_step = frame_.problem.arithmetic.int_dot && config_.gathers();
    const auto take_step = [&](const Expr& index) {
      if (meets_each_step) code_.barrier();
      step.multiply(index);
      code_.when(less(index + 1, steps), [&] { step.load_weights(index + 1); });
      end_step();
    };
    const Expr spans = tiles_of(steps, step.span());
    code_.loop("span", spans, [&](const Expr& span) {
      step.stage_activations(span);
      if (!meets_each_step) code_.barrier();
      if (step.span() == 1) {
        take_step(span);
      } else {
        code_.loop("turn", step.span(), [&](const Expr& turn) {
          const Expr index = code_.let("step", span * step.span() + turn);
          code_.when(less(index, steps), [&] { take_step(index); });
        });
      }
      code_.when(less(span + 1, spans), [&] { step.load_activations(span + 1); });
      if (!meets_each_step) code_.barrier();
    });
  }

  /// Neighbouring threads take neighbouring outputs, so that their loads coalesce.
  void place_threads() {
    const Expr lane = builtin(Fn::lane);
    frame_.tokens = config_.tokens_per_thread();
    frame_.outputs = config_.outputs_per_thread();
    if (config_.mma) {
      const int side_by_side = config_.warps / config_.lanes;
      const Expr first =
          code_.let("first_output", builtin(Fn::warp) % side_by_side * (config_.n / side_by_side) + lane / 4);
      frame_.lane = builtin(Fn::warp) / side_by_side;
      frame_.token_of = [lane](const Expr& index) { return lane % 4 * 2 + index / 2 * 8 + index % 2; };
      frame_.output_of = [first](const Expr& index) { return first + index * 8; };
      return;
    }
    const int side_by_side = config_.shuffle ? warp_size / config_.lanes : config_.owners();
    const Expr thread = ThreadCode::thread();
    const Expr owner = config_.shuffle ? builtin(Fn::warp) * side_by_side + lane % side_by_side : thread % side_by_side;
    frame_.lane = code_.let("own_lane", (config_.shuffle ? lane : thread) / side_by_side);
    frame_.token_of = [](const Expr& index) { return index; };
    frame_.output_of = [first = code_.let("first_output", owner * frame_.outputs)](const Expr& index) {
      return first + index;
    };
  }

  /// The value of the lane whose number differs in these bits.
  [[nodiscard]] Expr from_lane(int bits, const Expr& value) const {
    return bits == 0 ? value : shuffle_xor(value, bits * (warp_size / config_.lanes));
  }

  void publish() {
    code_.repeat("sum", own_sums(), [&](const Expr& index) {
      const Expr item = frame_.token_of(index / frame_.outputs) * config_.n + frame_.output_of(index % frame_.outputs);
      code_.store(code_.shared(partials_, frame_.lane, item), DType::f32, {frame_.sums[index]});
    });
    code_.barrier();
  }

  void add_gathered(const Words& totals) {
    publish();
    const Words part = code_.registers("part", Type::f32, 1);
    share_out(code_, tile_size(), config_.warps, [&](const Expr& turn, const Expr& item) {
      code_.repeat("lane", config_.lanes, [&](const Expr& lane) {
        code_.load(part.at(0), code_.shared(partials_, lane, item), 4);
        code_.set(totals.at(turn), totals[turn] + part[0]);
      });
    });
  }

  /// Only the first lane meets the others in ascending order, and only its totals are stored.
  void add_shuffled(const Words& totals) {
    code_.repeat("sum", own_sums(), [&](const Expr& index) {
      for (int lane = 0; lane < config_.lanes; ++lane)
        code_.set(totals.at(index), totals[index] + from_lane(lane, frame_.sums[index]));
    });
  }

  void store_own(const Words& totals) {
    code_.when(config_.lanes == 1 ? 1 : equal(frame_.lane, 0), [&] {
      code_.repeat("sum", own_sums(), [&](const Expr& index) {
        store(frame_.token_of(index / frame_.outputs), frame_.output_of(index % frame_.outputs), totals[index]);
      });
    });
  }

  void store(const Expr& token, const Expr& output, const Expr& sum) {
    const MatmulPlace at{frame_.tile.batch, code_.let("m", frame_.tile.m + token),
                         code_.let("n", frame_.tile.n + output)};
    code_.store(code_.global(frame_.in.out, {at.batch, at.m, at.n}), frame_.problem.out.dtype,
                {epilogue(frame_.problem, frame_.in, sum, at)});
  }

  ThreadCode& code_;
  GemvFrame& frame_;
  const GemvConfig& config_;
  const Target& target_;
  SharedTile partials_;
};

}  // namespace

bool loads_along_k(const MatmulProblem& problem) {
  return !problem.packed && problem.b.contiguous == Contiguous::along_column;
}

Activations::Shape activations_of(const MatmulProblem& problem, const GemvConfig& config) {
  if (!problem.arithmetic.int_dot) return Activations::shape_for(config.m, config.warps, config.lanes * config.k);
  return {config.m, config.warps, block_depth,
          ceil_div(config.m * config.lanes * config.k / block_depth, config.threads()),
          // Many lanes suit a long K.
          config.lanes >= 16 ? 2 : 1};
}

Schedule build_gemv(const MatmulProblem& problem, const GemvConfig& config, const Target& target) {
  const MatmulInterface in(problem, {});
  KernelBuilder kernel(name_of(config));
  MatmulPlace tile;
  tile.m = kernel.tile_axis("first_m", in.m, config.m);
  tile.n = kernel.tile_axis("first_n", in.n, config.n);
  tile.batch = kernel.tile_axis("matrix", in.batch, 1);
  // Tiles that share weights run together.
  kernel.kernel().work.band = 16;
  // Told that one block will do, the compiler spends so many registers on the norm that only one fits.
  if (problem.norm && problem.arithmetic.int_dot) kernel.kernel().blocks_per_multiprocessor = 0;
  kernel.role("math", config.warps);
  kernel.per_thread(in.declared, [&](ThreadCode& code) {
    GemvFrame frame{problem, config, in, tile, Activations(problem, in, tile, activations_of(problem, config))};
    Gemv gemv(code, frame, target);
    problem.arithmetic.int_dot ? gemv.sum_panels() : gemv.sum_pieces();
  });
  return {in.declared, {kernel.finish()}};
}

}  // namespace samebit
