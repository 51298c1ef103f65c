#include "schedules/gemv_builder.hpp"
#include "schedules/packed_code.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

/// Gives the weight of one of the thread's outputs, at an offset along K.
using WeightAt = std::function<Expr(const Expr& output, const Expr& offset)>;

/// One lane's chain of fma. The activations of all lanes wait in shared memory, and the weights in registers.
class Chain {
 public:
  Chain(ThreadCode& code, const GemvFrame& frame)
      : code_(code),
        frame_(frame),
        config_(frame.config),
        staged_(code.kernel().region({"staged", DType::f32, config_.m * config_.lanes, config_.k, 1, 0, 16})) {}

  void take_step(const Expr& step) {
    const Expr k = code_.let("k", start_of(frame_.lane) + step * config_.k);
    const Expr n = code_.let("n", frame_.tile.n + frame_.output_of(0));
    const auto k_of = [&](const Expr& block) {
      return code_.let("k", before(k + block * block_depth, end_of(frame_.lane)));
    };
    const int blocks = config_.k / block_depth;
    std::optional<BlockReader> reader;
    if (frame_.problem.packed)
      reader.emplace(packed_format(*frame_.problem.packed), frame_.in.b, blocks, frame_.outputs);

    code_.repeat("block", blocks, [&](const Expr& block) {
      reader ? reader->load(code_, block, n, k_of(block)) : load_dense(block, n, k_of(block));
    });
    stage(step);
    code_.barrier();
    code_.repeat("block", blocks, [&](const Expr& block) {
      if (!reader)
        return multiply(block, [&](const Expr& output, const Expr& offset) { return dense(block, output, offset); });
      const Expr first = k_of(block);
      const WeightAt decoded = reader->unpack(code_, block, first);
      multiply(block, [&](const Expr& output, const Expr& offset) {
        return operand_at(as_operand(frame_.problem, decoded(output, offset)), first + offset);
      });
    });
    code_.barrier();
  }

 private:
  // The mask never binds. It lets interval arithmetic see that the coordinates fit 32 bits.
  [[nodiscard]] Expr start_of(const Expr& lane) const {
    return config_.lanes == 1 ? 0 : lane * frame_.in.piece_length & static_cast<int>(max_extent - 1);
  }
  [[nodiscard]] std::optional<Expr> end_of(const Expr& lane) const {
    return config_.lanes == 1 ? std::nullopt : std::optional(start_of(lane) + frame_.in.piece_length);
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

  void stage(const Expr& step) {
    constexpr int run = 8;
    const int runs = config_.k / run;
    share_out(code_, config_.m * config_.lanes * runs, config_.warps, [&](const Expr& /*turn*/, const Expr& item) {
      const Expr line = code_.let("line", item / runs);
      const Expr col = code_.let("col", item % runs * run);
      const Expr lane = line % config_.lanes;
      const Words values = frame_.activations.fetch(code_, line / config_.lanes,
                                                    start_of(lane) + step * config_.k + col, run, end_of(lane));
      store_run(code_, staged_, DType::f32, line, col, values, run);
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
};

}  // namespace

void multiply_piece(ThreadCode& code, const GemvFrame& frame) {
  Chain chain(code, frame);
  code.repeat("sum", frame.tokens * frame.outputs, [&](const Expr& index) { code.set(frame.sums.at(index), real(0)); });
  code.loop("step", tiles_of(frame.in.piece_length, frame.config.k), [&](const Expr& step) { chain.take_step(step); });
}

}  // namespace samebit
