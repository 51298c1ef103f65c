#include "schedules/expr_numbers.hpp"
#include "schedules/gemv_builder.hpp"
#include "schedules/packed_code.hpp"

namespace samebit {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): this file is written in the IR.

// A quantised block of activations in shared memory: its quads, then these four words.
constexpr int quads = block_depth / 4;
enum Term : std::uint8_t { step, first_start, second_start, code_sum, terms };

class PanelProduct {
 public:
  PanelProduct(ThreadCode& code, const GemvFrame& frame)
      : code_(code),
        frame_(frame),
        config_(frame.config),
        format_(packed_format(frame.problem.packed.value_or(WeightFormat{}))),
        panel_(code, format_, frame.outputs, config_.vector, config_.mma),
        // The padding keeps lanes, which are neighbours as they quantise, in different banks.
        staged_(code.kernel().region({"staged", DType::i32, config_.lanes * blocks_per_panel,
                                      config_.m * (quads + terms), 1, 0, config_.m % 2 == 0 ? 16 : 0})),
        terms_(code.registers("terms", Type::i32, frame.tokens * terms)),
        dots_(code.registers("dots", Type::i32, count())),
        scaled_(code.registers("scaled", Type::f32, count())),
        factors_(code.registers("factors", Type::f32, frame.outputs)) {}

  void run(const Expr& round) {
    const Expr first_slot = code_.let("first_slot", (round * config_.lanes + frame_.lane) * format_.slots());
    panel_.load(code_, [&](int row, const Expr& slot) {
      const Expr n = frame_.tile.n + frame_.output_of(row);
      return code_.global(frame_.in.b, {n / panel_rows, first_slot + slot, n % panel_rows});
    });
    const int blocks = config_.lanes * blocks_per_panel;
    share_out(code_, config_.m * blocks, config_.warps, [&](const Expr& /*turn*/, const Expr& item) {
      quantise(code_.let("token", item / blocks), code_.let("block", item % blocks), round * (blocks * block_depth));
    });
    code_.barrier();
    for (int block = 0; block < blocks_per_panel; ++block) add_block(block);
  }

 private:
  [[nodiscard]] int count() const { return frame_.tokens * frame_.outputs; }
  [[nodiscard]] int runs_per_group() const { return format_.group / run_depth; }

  SharedRef staged(const Expr& block, const Expr& token, const Expr& word) {
    return code_.shared(staged_, block, token * (quads + terms) + word);
  }

  void quantise(const Expr& token, const Expr& block, const Expr& first_k) {
    const Words values = frame_.activations.fetch(code_, token, first_k + block * block_depth, block_depth);
    const Words words = code_.registers("quantised", Type::i32, quads + terms);
    code_.set(words.at(0), 0);
    code_.repeat("element", block_depth, [&](const Expr& index) {
      code_.set(words.at(0), max(words[0], magnitude_of(symbolic::Real(values[index])).expr));
    });
    const symbolic::Real unit(code_.let("step", activation_step(symbolic::Word(words[0])).expr));
    const symbolic::Real inverse(code_.let("inverse", reciprocal(unit).expr));
    const Expr kept = code_.let("kept", select(has_codes(unit).expr, -1, 0));
    code_.repeat("element", block_depth, [&](const Expr& index) {
      code_.set(values.at(index), biased_activation_code(symbolic::Real(values[index]), inverse).expr);
    });
    code_.repeat("quad", quads, [&](const Expr& quad) {
      Expr bytes = 0;
      for (int element = 0; element < 4; ++element) {
        const Expr k = quad / quads_per_run * run_depth + quad % quads_per_run * k_in_run(1, 0) + k_in_run(0, element);
        bytes = bytes | (as_bits(values[k]) & 0xFF) << (8 * element);
      }
      code_.set(words.at(quad), bytes & kept);
    });
    code_.set(words.at(quads + step), as_bits(unit.expr));
    const auto sum_of = [&](int run) {
      Expr sum = 0;
      for (int quad = 0; quad < quads_per_run; ++quad)
        sum = dot_bytes(0x01010101, words[run * quads_per_run + quad], sum);
      return code_.let("sum", sum);
    };
    const Expr first = sum_of(0), second = sum_of(1);
    // A dot starts from what takes the weights' zero out of it.
    code_.set(words.at(quads + first_start), (runs_per_group() == 1 ? first : first + second) * -format_.zero);
    code_.set(words.at(quads + second_start), second * -format_.zero);
    code_.set(words.at(quads + code_sum), as_bits(to_real(first + second)));
    store_run(code_, staged_, DType::i32, block, token * (quads + terms), words, quads + terms);
  }

  /// Where `dots_` has a token's dot with an output.
  [[nodiscard]] Expr dot_index(const Expr& token, const Expr& output) const {
    if (!config_.mma) return token * frame_.outputs + output;
    return (output / 2 * (frame_.tokens / 2) + token / 2) * 4 + output % 2 * 2 + token % 2;
  }

  void for_each_sum(const std::function<void(const Expr& index, const Expr& token, const Expr& output)>& body) {
    code_.repeat("sum", count(),
                 [&](const Expr& index) { body(index, index / frame_.outputs, index % frame_.outputs); });
  }

  void set_factors(int block, const std::function<Expr(const PackedBlock&)>& factor) {
    for (int output = 0; output < frame_.outputs; ++output)
      code_.set(factors_.at(output), factor(panel_.block(output, block)));
  }

  void dot_in_threads(const Expr& line, int block, int run) {
    const Words codes = code_.registers("codes", Type::i32, frame_.outputs * quads_per_run);
    const Words activations = code_.registers("quads", Type::i32, quads_per_run);
    for (int index = 0; index < frame_.outputs * quads_per_run; ++index) {
      code_.set(codes.at(index), panel_.block(index / quads_per_run, block).codes(run, index % quads_per_run));
    }
    code_.repeat("token", frame_.tokens, [&](const Expr& token) {
      code_.load(activations.at(0), staged(line, token, run * quads_per_run), 16);
      code_.repeat("output", frame_.outputs, [&](const Expr& output) {
        Expr dot = dots_[dot_index(token, output)];
        for (int quad = 0; quad < quads_per_run; ++quad)
          dot = dot_bytes(codes[output * quads_per_run + quad], activations[quad], dot);
        code_.set(dots_.at(dot_index(token, output)), dot);
      });
    });
  }

  void dot_on_matrix_unit(const Expr& line, int block, int first_run) {
    const int runs = runs_per_group();
    const int tiles = config_.m / 8;
    const Words codes = code_.registers("codes", Type::i32, frame_.outputs * runs);
    const Words activations = code_.registers("quads", Type::i32, tiles * runs);
    const Expr lane = builtin(Fn::lane);
    for (int run = 0; run < runs; ++run) {
      for (int output = 0; output < frame_.outputs; ++output) {
        code_.set(codes.at((output / 2 * runs + run) * 2 + output % 2),
                  panel_.block(output, block).codes(first_run + run, 0));
      }
      code_.repeat("tile", tiles, [&](const Expr& tile) {
        code_.load(activations.at(tile * runs + run),
                   staged(line, lane / 4 + tile * 8, lane % 4 + (first_run + run) * quads_per_run), 4);
      });
    }
    code_.add(Multiply{integer_instruction(format_.group), dots_.at(0), codes.at(0), activations.at(0),
                       frame_.outputs / 2, tiles});
  }

  void add_block(int block) {
    const Expr line = frame_.lane * blocks_per_panel + block;
    const auto term = [&](const Expr& token, int which) { return terms_[token * terms + which]; };
    code_.repeat("token", frame_.tokens, [&](const Expr& token) {
      code_.load(terms_.at(token * terms), staged(line, frame_.token_of(token), quads), 16);
    });
    for (int first_run = 0; first_run < block_depth / run_depth; first_run += runs_per_group()) {
      for_each_sum([&](const Expr& /*index*/, const Expr& token, const Expr& output) {
        code_.set(dots_.at(dot_index(token, output)), term(token, first_start + first_run));
      });
      if (config_.mma) dot_on_matrix_unit(line, block, first_run);
      for (int run = 0; !config_.mma && run < runs_per_group(); ++run) dot_in_threads(line, block, first_run + run);
      set_factors(block, [&](const PackedBlock& words) { return words.scale(first_run); });
      for_each_sum([&](const Expr& index, const Expr& token, const Expr& output) {
        const Expr dot = to_real(dots_[dot_index(token, output)]);
        code_.set(scaled_.at(index),
                  first_run == 0 ? factors_[output] * dot : fma(factors_[output], dot, scaled_[index]));
      });
    }
    if (format_.has_offsets) set_factors(block, [](const PackedBlock& words) { return words.offset(); });
    for_each_sum([&](const Expr& index, const Expr& token, const Expr& output) {
      Expr value = scaled_[index];
      if (format_.has_offsets) value = fma(factors_[output], as_real(term(token, code_sum)), value);
      code_.set(frame_.sums.at(index),
                fma(value, as_real(term(token, step)), block == 0 ? real(0) : frame_.sums[index]));
    });
  }

  ThreadCode& code_;
  const GemvFrame& frame_;
  const GemvConfig& config_;
  const PackedFormat& format_;
  PanelWords panel_;
  SharedTile staged_;
  Words terms_, dots_, scaled_, factors_;
};

}  // namespace

void multiply_panel(ThreadCode& code, const GemvFrame& frame, const Expr& round) {
  PanelProduct(code, frame).run(round);
}

}  // namespace samebit
