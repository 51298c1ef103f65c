#include <memory>

#include "schedules/gemv_builder.hpp"
#include "schedules/packed_code.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// Gives the weight of one of the thread's outputs, at an offset along K.
using WeightAt = std::function<Expr(const Expr& output, const Expr& offset)>;

/// One lane's chain of fma. The activations of all lanes wait in shared memory, and the weights in registers.
class Chain : public GemvStep {
 public:
  Chain(ThreadCode& code, const GemvFrame& frame)
      : code_(code),
        frame_(frame),
        config_(frame.config),
        staged_(code.kernel().region({"staged", DType::f32, config_.m * config_.lanes, config_.k, 1, 0, 16})) {
    if (frame.problem.packed)
      reader_.emplace(packed_format_of(frame.problem), frame.in.b, config_.k / block_depth, frame.outputs);
  }

  [[nodiscard]] int span() const override { return 1; }

  void load_weights(const Expr& step) override {
    const Expr n = code_.let("n", frame_.tile.n + frame_.output_of(0));
    for_each_block(step, [&](const Expr& block, const Expr& k) {
      reader_ ? reader_->load(code_, block, n, k) : load_dense(block, n, k);
    });
  }

  void load_activations(const Expr& step) override {
    for_each_run(step, [&](const Expr& slot, const Activations::Start& start, const Position<Expr>& /*place*/) {
      frame_.activations.load(code_, slot, start);
    });
  }

  void stage_activations(const Expr& step) override {
    for_each_run(step, [&](const Expr& slot, const Activations::Start& start, const Position<Expr>& place) {
      store_run(code_, staged_, DType::f32, place.row, place.col, frame_.activations.values(code_, slot, start),
                staged_run);
    });
  }

  void multiply(const Expr& step) override {
    for_each_block(step, [&](const Expr& block, const Expr& k) {
      if (!reader_)
        return multiply(block, [&](const Expr& output, const Expr& offset) { return dense(block, output, offset); });
      const WeightAt decoded = reader_->unpack(code_, block, k);
      multiply(block, [&](const Expr& output, const Expr& offset) {
        return operand_at(as_operand(frame_.problem, decoded(output, offset)), k + offset);
      });
    });
  }

 private:
  static constexpr int staged_run = Activations::Shape{}.run;

  /// The k at an offset into a lane's step.
  [[nodiscard]] Expr k_of(const Expr& lane, const Expr& step, const Expr& offset) const {
    if (config_.lanes == 1) return code_.let("k", step * config_.k + offset);
    const Expr within = code_.let("within", step * config_.k + offset);
    // The mask and the minimum never bind. They let interval arithmetic see that the coordinates fit 32 bits.
    const Expr k = (lane * frame_.in.piece_length & static_cast<int>(max_extent - 1)) +
                   min(within, static_cast<int>(max_extent / 2));
    return code_.let("k", select(less(within, frame_.in.piece_length), k, static_cast<int>(max_extent)));
  }

  void for_each_block(const Expr& step, const std::function<void(const Expr& block, const Expr& k)>& body) {
    code_.repeat("block", config_.k / block_depth,
                 [&](const Expr& block) { body(block, k_of(frame_.lane, step, block * block_depth)); });
  }

  [[nodiscard]] int load_bytes() const { return config_.vector * size_of(frame_.problem.b.dtype); }
  [[nodiscard]] int loads_per_block() const { return block_depth * frame_.outputs / config_.vector; }
  [[nodiscard]] Words dense_words() const {
    return code_.registers("dense", Type::i32, config_.k / block_depth * loads_per_block() * ceil_div(load_bytes(), 4));
  }

  void load_dense(const Expr& block, const Expr& n, const Expr& k) {
    const Expr matrix = min(frame_.tile.batch, frame_.in.b_batch - 1);
    code_.repeat("load", loads_per_block(), [&](const Expr& index) {
      code_.load(dense_words().at((block * loads_per_block() + index) * ceil_div(load_bytes(), 4)),
                 code_.global(frame_.in.b, {matrix, k + index * (block_depth / loads_per_block()), n}), load_bytes());
    });
  }

  [[nodiscard]] Expr dense(const Expr& block, const Expr& output, const Expr& offset) const {
    const DType dtype = frame_.problem.b.dtype;
    const Format operands = frame_.problem.arithmetic.operands;
    const Expr index = (block * block_depth + offset) * frame_.outputs + output;
    return rounded(operands == format_of(dtype) ? Format::f32 : operands,
                   dense_words().element(dtype, index * (load_bytes() == 2 ? 2 : 1)));
  }

  /// The place is where the run waits in shared memory.
  void for_each_run(
      const Expr& step,
      const std::function<void(const Expr& slot, const Activations::Start&, const Position<Expr>& place)>& body) {
    const int runs = config_.k / staged_run;
    share_out(code_, config_.m * config_.lanes * runs, config_.warps, [&](const Expr& turn, const Expr& item) {
      const Expr line = code_.let("line", item / runs);
      const Expr col = code_.let("col", item % runs * staged_run);
      body(turn, {line / config_.lanes, k_of(line % config_.lanes, step, col)}, {line, col});
    });
  }

  void multiply(const Expr& block, const WeightAt& weight) {
    constexpr int run = 4;
    const Words activations = code_.registers("run", Type::f32, config_.m * run);
    const Words weights = code_.registers("weights", Type::f32, frame_.outputs);
    const MmaInstruction* fma = find_instruction(MmaUnit::thread, Format::f32);
    code_.repeat("run", block_depth / run, [&](const Expr& part) {
      code_.repeat("token", config_.m, [&](const Expr& token) {
        code_.load(activations.at(token * run),
                   code_.shared(staged_, token * config_.lanes + frame_.lane, block * block_depth + part * run),
                   4 * run);
      });
      code_.repeat("element", run, [&](const Expr& element) {
        code_.repeat("output", frame_.outputs,
                     [&](const Expr& output) { code_.set(weights.at(output), weight(output, part * run + element)); });
        code_.repeat("token", config_.m, [&](const Expr& token) {
          code_.add(Multiply{fma, frame_.sums.at(token * frame_.outputs), activations.at(token * run + element),
                             weights.at(0), 1, frame_.outputs});
        });
      });
    });
  }

  ThreadCode& code_;
  const GemvFrame& frame_;
  const GemvConfig& config_;
  SharedTile staged_;
  std::optional<BlockReader> reader_;
};

}  // namespace

std::unique_ptr<GemvStep> chain_step(ThreadCode& code, const GemvFrame& frame) {
  return std::make_unique<Chain>(code, frame);
}

}  // namespace samebit
