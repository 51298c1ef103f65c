#include <fmt/core.h>

#include "schedules/row_interface.hpp"

namespace samebit {
namespace {

using ir::Expr;
using symbolic::Real;
using symbolic::Word;
using enum RowSlot;

Expr lane() { return ir::builtin(ir::Fn::lane); }
Expr warp() { return ir::builtin(ir::Fn::warp); }

bool takes_exponentials(RowOp op) { return op == RowOp::softmax || op == RowOp::log_softmax || op == RowOp::log_prob; }
int passes_of(RowOp op) { return takes_exponentials(op) || op == RowOp::layer_norm ? 2 : 1; }

/// An op as passes over a row, each of which folds it to a statistic, and then its results. The families differ only in
/// which threads hold which chunks, and for how long.
class Passes {
 public:
  /// A thread's groups lie 256 apart within a chunk, and its chunks `chunk_gap` apart.
  Passes(const RowKernel& kernel, Expr row, int groups, int chunk_gap = row_chunk)
      : kernel_(kernel),
        code_(kernel.code),
        op_(kernel.problem.op),
        row_(std::move(row)),
        groups_(groups),
        chunk_gap_(chunk_gap),
        x_(kernel.groups_in(x, groups)),
        residual_(kernel.groups_of(residual, groups)),
        weight_(kernel.groups_of(weight, groups)),
        bias_(kernel.groups_of(bias, groups)) {}

  [[nodiscard]] int pass() const { return static_cast<int>(statistics_.size()); }
  [[nodiscard]] bool is_done() const { return pass() == passes_of(op_); }
  [[nodiscard]] bool seeks_maximum() const { return takes_exponentials(op_) && pass() == 0; }
  [[nodiscard]] Fold fold() const { return seeks_maximum() ? Fold::real_maximum() : Fold::real_sum(); }

  /// With the weights, if `for_results`. All the loads come before the first use of one.
  void load(const Expr& first, bool for_results) const {
    const auto load_all = [&](const std::optional<Groups>& groups, const TensorRow& from) {
      if (groups) for_each_group(first, [&](const Expr& group, const Expr& col) { groups->load(group, from, col); });
    };
    load_all(x_, kernel_.row_of(x, {row_}));
    load_all(residual_, kernel_.row_of(residual, {row_}));
    if (for_results) load_all(weight_, kernel_.row_of(weight));
    if (for_results) load_all(bias_, kernel_.row_of(bias));
    if (takes_exponentials(op_) && !is_done()) {
      code_.when(less(kernel_.cols(), col_of(first, groups_ - 1) + kernel_.spread.offset_of(group_size - 1) + 1), [&] {
        for_each_group(first, [&](const Expr& group, const Expr& col) { x_.pad(group, col, kernel_.cols()); });
      });
    }
    if (!residual_) return;
    code_.repeat("group", groups_, [&](const Expr& group) {
      x_.replace(group, [&](const Expr& index) {
        return residual_sum(x_type(), x_.at(group, index), residual_->at(group, index));
      });
    });
  }

  /// This pass's step for the thread's chunk number `chunk`.
  [[nodiscard]] StrandStep step(const Expr& first, const Expr& chunk = 0) const {
    return [this, first, chunk](const Real& sum, const Expr& in_chunk, const Expr& index) {
      const Expr group = chunk * groups_per_chunk + in_chunk;
      const Real value = x_.at(group, index);
      if (op_ == RowOp::rms_norm) return fma(value, value, sum);
      if (pass() == 0) return Real(fold().join(sum.expr, value.expr));
      if (takes_exponentials(op_)) return sum + softmax_term(value, statistics_[0]);
      const Real distance = value - statistics_[0];
      return select(x_.is_inside(col_of(first, group), index, kernel_.cols()), fma(distance, distance, sum), sum);
    };
  }

  void end_pass(const Expr& total) { statistics_.emplace_back(code_.let("statistic", statistic_of(Real(total)).expr)); }

  void store_elements(const Expr& first) const {
    for_each_group(first, [&](const Expr& group, const Expr& col) {
      if (kernel_.problem.has(residual_out)) {
        kernel_.store(residual_out, row_, col, [&](const Expr& index) { return x_.at(group, index); });
      }
      kernel_.store(out, row_, col, [&](const Expr& index) { return element(group, index); });
    });
  }

  void store_row_result(const Expr& is_writer) const {
    code_.when(is_writer, [&] {
      const DType dtype = kernel_.problem[out].dtype;
      const Real result = op_ == RowOp::log_prob ? log_prob() : statistics_[0];
      code_.store(code_.global(kernel_.interface.tensors[out], {row_}), dtype, {stored_form(dtype, result)});
    });
  }

 private:
  [[nodiscard]] DType x_type() const { return kernel_.problem[x].dtype; }

  [[nodiscard]] Expr col_of(const Expr& first, const Expr& group) const {
    return first + group / groups_per_chunk * chunk_gap_ + group % groups_per_chunk * chunk_strands;
  }

  void for_each_group(const Expr& first, const std::function<void(const Expr& group, const Expr& col)>& body) const {
    code_.repeat("group", groups_, [&](const Expr& group) { body(group, col_of(first, group)); });
  }

  [[nodiscard]] Real statistic_of(const Real& total) const {
    const Word count(kernel_.cols());
    if (op_ == RowOp::mean || (op_ == RowOp::layer_norm && pass() == 0)) return mean_of(total, count);
    if (op_ == RowOp::rms_norm || op_ == RowOp::layer_norm) {
      return norm_factor(total, count, Real(kernel_.interface.settings[RowSetting::eps]));
    }
    if (pass() == 0) return total;
    return op_ == RowOp::softmax ? softmax_factor(total) : log_softmax_shift(total);
  }

  [[nodiscard]] Real element(const Expr& group, const Expr& index) const {
    const Real value = x_.at(group, index);
    const Real scale = weight_ ? weight_->at(group, index) : 1.0F;
    if (op_ == RowOp::rms_norm) return rms_norm_element(x_type(), value, statistics_[0], scale);
    if (op_ == RowOp::softmax) return softmax_element(value, statistics_[0], statistics_[1]);
    if (op_ == RowOp::log_softmax) return log_softmax_element(value, statistics_[0], statistics_[1]);
    return layer_norm_element(value, statistics_[0], statistics_[1], scale, bias_ ? bias_->at(group, index) : 0.0F);
  }

  [[nodiscard]] Real log_prob() const {
    const Expr token = kernel_.index_at(tokens, row_);
    const Real chosen = kernel_.real_at(x, {row_, max(token, 0)});
    return select({less(-1, token) & less(token, kernel_.cols())},
                  log_softmax_element(chosen, statistics_[0], statistics_[1]), symbolic::not_a_number());
  }

  const RowKernel& kernel_;
  ir::ThreadCode& code_;
  RowOp op_;
  Expr row_;
  int groups_, chunk_gap_;
  Groups x_;
  std::optional<Groups> residual_, weight_, bias_;
  std::vector<Real> statistics_;
};

void write_held(const RowKernel& kernel, const RowConfig& config, const Expr& first_row) {
  ir::ThreadCode& code = kernel.code;
  const Team& team = kernel.team;
  const int lanes = kernel.spread.threads;
  const int warps = ceil_div(config.threads, warp_size);
  const int chunks_each = ceil_div(config.groups, groups_per_chunk);
  const Expr local_row = code.let("local_row", lanes < warp_size ? code.thread() / lanes : warp() / warps);
  const Expr own_warp = code.let("own_warp", warp() % warps);
  const int sharers = ceil_div(lanes, warp_size);
  const Expr in_chunk = own_warp % sharers * warp_size + lane() % std::min(lanes, warp_size);
  const Expr first = code.let("first", own_warp / sharers * row_chunk + in_chunk * kernel.spread.run);

  Passes passes(kernel, code.let("row", first_row + local_row), config.groups, warps * row_chunk);
  passes.load(first, true);
  while (!passes.is_done()) {
    if (warps * chunks_each == 1) {
      passes.end_pass(team.chunk_total(passes.fold(), passes.step(first), kernel.spread, config.groups));
      continue;
    }
    const ir::SharedTile totals = team.cells("chunks", config.rows, warps * chunks_each);
    code.repeat("chunk", chunks_each, [&](const Expr& chunk) {
      const Expr total = config.is_thin() ? team.quarter_total(passes.fold(), passes.step(first))
                                          : team.chunk_total(passes.fold(), passes.step(first, chunk), kernel.spread);
      code.when(equal(lane(), 0), [&] { team.write(totals, local_row, chunk * warps + own_warp, total); });
    });
    team.barrier();
    passes.end_pass(team.row_total(passes.fold(), totals, local_row, warps * chunks_each));
  }
  has_row_result(kernel.problem.op) ? passes.store_row_result(equal(first, 0)) : passes.store_elements(first);
}

void write_loop(const RowKernel& kernel, const Expr& row) {
  ir::ThreadCode& code = kernel.code;
  Passes passes(kernel, row, groups_per_chunk);
  Team::Walk walk{.cols = kernel.cols(),
                  .load = [&](const Expr& /*slot*/, const Expr& /*row*/, const Expr& col) { passes.load(col, false); },
                  .step = [&](const Expr& /*slot*/, const Expr& col) { return passes.step(col); },
                  .spread = kernel.spread};
  // Where order is free, a pass ends at the place where the next begins, which is then still in the cache.
  while (!passes.is_done()) {
    walk.backwards = passes.seeks_maximum();
    passes.end_pass(kernel.team.walk(passes.fold(), walk)(0));
  }
  if (has_row_result(kernel.problem.op)) return passes.store_row_result(equal(code.thread(), 0));

  const int span = kernel.team.warps() * row_chunk;
  const Expr turns = code.let("turns", tiles_of(kernel.cols(), span));
  code.loop("turn", turns, [&](const Expr& turn) {
    const Expr first =
        code.let("first", max(turns - 1 - turn, 0) * span + warp() * row_chunk + lane() * kernel.spread.run);
    passes.load(first, true);
    passes.store_elements(first);
  });
}

/// Kernel `pass` of a split. It works out the earlier statistics from their chunks' totals.
void write_split(const RowKernel& kernel, int pass, const Expr& row, const Expr& first_col) {
  ir::ThreadCode& code = kernel.code;
  const bool is_last = pass == passes_of(kernel.problem.op);
  const bool has_chunk = !is_last || !has_row_result(kernel.problem.op);
  const Expr chunk = code.let("chunk", first_col / row_chunk + warp());
  const Expr first = code.let("first", chunk * row_chunk + lane() * kernel.spread.run);
  const Expr chunks = code.let("chunks", tiles_of(kernel.cols(), row_chunk));
  const auto total_at = [&](int of_pass, const Expr& index) {
    return code.global(kernel.interface.totals, {row, of_pass, index});
  };

  Passes passes(kernel, row, groups_per_chunk);
  if (has_chunk) passes.load(first, is_last);
  while (passes.pass() < pass) {
    constexpr int in_flight = 4;
    const Fold fold = passes.fold();
    const ir::Words strand = code.registers("strand", ir::Type::f32, 1);
    const ir::Words totals = group_values(code);
    code.set(strand.at(0), fold.identity);
    code.loop("turn", code.let("turns", tiles_of(chunks, in_flight * row_strands)), [&](const Expr& turn) {
      const auto index_of = [&](const Expr& lap) { return (turn * in_flight + lap) * row_strands + lane(); };
      code.repeat("lap", in_flight,
                  [&](const Expr& lap) { code.load(totals.at(lap), total_at(passes.pass(), index_of(lap)), 4); });
      code.repeat("lap", in_flight, [&](const Expr& lap) {
        code.set(strand.at(0), fold.join(strand[0], select(less(index_of(lap), chunks), totals[lap], fold.identity)));
      });
    });
    passes.end_pass(kernel.team.across_lanes(fold, strand[0]));
  }
  if (is_last) return has_chunk ? passes.store_elements(first) : passes.store_row_result(equal(code.thread(), 0));
  const Expr total = kernel.team.chunk_total(passes.fold(), passes.step(first), kernel.spread);
  code.when(equal(lane(), 0), [&] { code.store(total_at(pass, chunk), DType::f32, {total}); });
}

}  // namespace

ir::Schedule build_row_reduction(const RowProblem& problem, const RowConfig& config, const Target& target) {
  const RowInterface interface(problem, config);
  const std::string name(info_of(problem.op).name);
  const bool is_split = config.family == RowFamily::split;
  const int last = is_split ? passes_of(problem.op) : 0;
  ir::Schedule schedule{interface.declared, {}};
  for (int pass = 0; pass <= last; ++pass) {
    ir::KernelBuilder builder(pass == last ? name : fmt::format("{}_pass{}", name, pass));
    const bool spans_cols = is_split && (pass < last || !has_row_result(problem.op));
    const Expr row = builder.tile_axis("first_row", interface.extents[RowAxis::rows], config.rows);
    const Expr col = builder.tile_axis("first_col", spans_cols ? interface.extents[RowAxis::cols] : 1, config.cols());
    schedule.kernels.push_back(
        finish_row_kernel(builder, problem, interface, config, target, [&](const RowKernel& kernel) {
          if (is_split) return write_split(kernel, pass, row, col);
          config.family == RowFamily::held ? write_held(kernel, config, row) : write_loop(kernel, row);
        }));
  }
  return schedule;
}

}  // namespace samebit
