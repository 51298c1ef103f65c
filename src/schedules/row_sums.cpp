#include "schedules/row_sums.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace samebit {
namespace {

using ir::Expr;
using ir::Fn;
using ir::ThreadCode;
using symbolic::Real;

Expr lane() { return ir::builtin(Fn::lane); }
Expr warp() { return ir::builtin(Fn::warp); }

Expr tree(const Fold& fold, std::span<const Expr> values) {
  const std::size_t half = values.size() / 2;
  return half == 0 ? values[0] : fold.join(tree(fold, values.first(half)), tree(fold, values.last(half)));
}

/// One register for a running result. A loop over it stays short where arithmetic is emulated.
ir::Words running(ThreadCode& code, const Expr& first) {
  const ir::Words word = code.registers(first->type == ir::Type::f32 ? "running" : "running_word", first->type, 1);
  code.set(word.at(0), first);
  return word;
}

}  // namespace

Fold Fold::real_sum() {
  return {ir::real(0), [](const Expr& a, const Expr& b) { return (Real(a) + Real(b)).expr; }};
}

Fold Fold::real_maximum() { return {symbolic::minus_infinity().expr, ir::max}; }

ir::SharedTile Team::cells(const std::string& name, int rows, int cols) const {
  ir::KernelBuilder& kernel = code_.kernel();
  return kernel.region({fmt::format("{}{}", name, kernel.kernel().regions.size()), DType::f32, rows, cols});
}

void Team::write(const ir::SharedTile& cells, const Expr& row, const Expr& col, const Expr& value) const {
  code_.store(code_.shared(cells, row, col), DType::f32, {value});
}

Expr Team::read(const ir::Address& from, ir::Type type) const {
  const ir::Words word = code_.registers("cell", ir::Type::i32, 1);
  code_.load(word.at(0), from, 4);
  return code_.let("cell", type == ir::Type::f32 ? as_real(word[0]) : word[0]);
}

Expr Team::across_lanes(const Fold& fold, const Expr& value, int lanes) const {
  Expr total = code_.let("own", value);
  if (has_shuffles_ || lanes == 1) {
    for (int gap = 1; gap < lanes; gap *= 2) total = code_.let("total", fold.join(total, shuffle_xor(total, gap)));
    return total;
  }
  if (!exchange_) exchange_ = cells("lanes", warps_, warp_size);
  const ir::SharedTile exchange = *exchange_;
  const ir::Words own = running(code_, total);
  code_.loop("level", std::countr_zero(static_cast<unsigned>(lanes)), [&](const Expr& level) {
    write(exchange, warp(), lane(), own[0]);
    barrier();
    const Expr other = read(code_.shared(exchange, warp(), lane() ^ (Expr(1) << level)), value->type);
    code_.set(own.at(0), fold.join(own[0], other));
    barrier();
  });
  return code_.let("total", own[0]);
}

std::vector<Expr> Team::across_threads(const Fold& fold, std::vector<Expr> values) const {
  for (Expr& value : values) value = across_lanes(fold, value);
  if (warps_ == 1) return values;
  const int count = static_cast<int>(values.size());
  const ir::SharedTile totals = cells("warps", count, warps_);
  code_.when(equal(lane(), 0), [&] {
    for (int index = 0; index < count; ++index) write(totals, index, warp(), values[index]);
  });
  barrier();
  for (int index = 0; index < count; ++index) values[index] = row_total(fold, totals, index, warps_);
  barrier();
  return values;
}

Expr Team::chunk_total(const Fold& fold, const StrandStep& step, const Spread& spread, int groups) const {
  const ir::Words strands = group_values(code_);
  code_.repeat("strand", group_size, [&](const Expr& index) { code_.set(strands.at(index), fold.identity); });
  code_.repeat("group", groups, [&](const Expr& group) {
    code_.repeat("strand", group_size, [&](const Expr& index) {
      code_.set(strands.at(index), step(Real(strands[index]), group, index).expr);
    });
  });
  std::vector<Expr> own;
  own.reserve(group_size);
  for (int index = 0; index < group_size; ++index) own.push_back(strands[index]);
  if (spread.run == group_size) return across_lanes(fold, tree(fold, own), spread.threads);

  // Each run has a tree over the lanes. In its first levels a lane keeps half of its runs and hands on the others,
  // until the low bits of its index name the one run that it has left.
  const int runs = group_size / spread.run;
  for (int run = 0; run < runs; ++run) {
    own[run] = code_.let("run", tree(fold, std::span(own).subspan(run * spread.run, spread.run)));
  }
  for (int gap = 1; gap < runs; gap *= 2) {
    for (int kept = 0; kept < runs / gap / 2; ++kept) {
      const Expr even = own[2 * kept], odd = own[2 * kept + 1];
      const Expr handed = shuffle_xor(select(lane() & gap, even, odd), gap);
      own[kept] = code_.let("run", fold.join(select(lane() & gap, odd, even), handed));
    }
  }
  for (int gap = runs; gap < spread.threads; gap *= 2) {
    own[0] = code_.let("run", fold.join(own[0], shuffle_xor(own[0], gap)));
  }
  return across_lanes(fold, own[0], runs);
}

Expr Team::quarter_total(const Fold& fold, const StrandStep& step) const {
  std::array<Real, thin_spread.run> strands{Real(fold.identity), Real(fold.identity)};
  for (int index = 0; index < group_size; ++index) {
    Real& strand = strands[index % thin_spread.run];
    strand = Real(code_.let("strand", step(strand, 0, index).expr));
  }
  return across_lanes(fold, fold.join(strands[0].expr, strands[1].expr));
}

Expr Team::row_total(const Fold& fold, const ir::SharedTile& totals, const Expr& row, const Expr& count) const {
  const int most = count.constant().value_or(row_strands);
  const int lanes = std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(most))), row_strands);
  std::optional<Expr> strand;
  for (int first = 0; first < most; first += row_strands) {
    const Expr index = lane() % lanes + first;
    const Expr cell = read(code_.shared(totals, row, min(index, count - 1)), fold.identity->type);
    const Expr total = select(less(index, count), cell, fold.identity);
    strand = strand ? fold.join(*strand, total) : total;
  }
  return across_lanes(fold, strand.value_or(fold.identity), lanes);
}

std::function<Expr(const Expr&)> Team::walk(const Fold& fold, const Walk& rows) const {
  const ir::SharedTile totals = cells("strands", rows.max_rows, row_strands);
  const ir::Words chains = code_.registers("chains", ir::Type::f32, rows.in_flight);
  const Expr chunks = code_.let("chunks", tiles_of(rows.cols, row_chunk));
  const Expr strands = code_.let("strands", max(min(chunks, row_strands), 1));
  const Expr tasks = code_.let("tasks", rows.rows * strands);
  const Expr laps = code_.let("laps", tiles_of(chunks, row_strands));
  const auto for_each_slot = [&](const ThreadCode::IndexedBody& body) { code_.repeat("slot", rows.in_flight, body); };

  // A warp that has no task left repeats the last, since it may have barriers to keep.
  const auto task_of = [&](const Expr& turn, const Expr& slot) {
    return (turn * rows.in_flight + slot) * warps_ + warp();
  };
  const auto row_of = [&](const Expr& task) { return rows.max_rows == 1 ? 0 : min(task / strands, rows.rows - 1); };
  const auto strand_of = [&](const Expr& task) { return rows.max_rows == 1 ? min(task, strands - 1) : task % strands; };
  const auto chunk_of = [&](const Expr& task, const Expr& lap) {
    return (rows.backwards ? max(laps - 1 - lap, 0) : lap) * row_strands + strand_of(task);
  };
  const auto col_of = [&](const Expr& task, const Expr& lap) {
    return code_.let("col", chunk_of(task, lap) * row_chunk + lane() * rows.spread.run);
  };
  const auto load = [&](const Expr& turn, const Expr& lap) {
    for_each_slot([&](const Expr& slot) {
      rows.load(slot, code_.let("row", row_of(task_of(turn, slot))), col_of(task_of(turn, slot), lap));
    });
  };
  if (rows.meanwhile) {
    load(0, 0);
    rows.meanwhile();
  }
  code_.loop("turn", code_.let("turns", tiles_of(tasks, warps_ * rows.in_flight)), [&](const Expr& turn) {
    for_each_slot([&](const Expr& slot) { code_.set(chains.at(slot), fold.identity); });
    code_.loop("lap", laps, [&](const Expr& lap) {
      const Expr first = task_of(turn, 0);
      const Expr has_work = less(first, tasks) & (rows.in_flight == 1 ? less(chunk_of(first, lap), chunks) : 1);
      code_.when(has_shuffles_ ? has_work : 1, [&] {
        code_.when(rows.meanwhile ? less(0, turn | lap) : 1, [&] { load(turn, lap); });
        for_each_slot([&](const Expr& slot) {
          const StrandStep step = rows.step(slot, col_of(task_of(turn, slot), lap));
          code_.set(chains.at(slot), fold.join(chains[slot], chunk_total(fold, step, rows.spread)));
        });
      });
    });
    for_each_slot([&](const Expr& slot) {
      const Expr task = task_of(turn, slot);
      code_.when(equal(lane(), 0) & less(task, tasks),
                 [&] { write(totals, row_of(task), strand_of(task), chains[slot]); });
    });
  });
  barrier();
  return [*this, fold, totals, strands](const Expr& row) { return row_total(fold, totals, row, strands); };
}

ir::SharedTile rms_norm_factors(const Team& team, const NormedRows& normed) {
  ThreadCode& code = team.code();
  ir::SharedTile factors = team.cells("factors", 1, normed.max_rows);
  const Groups x(code, normed.tensor, normed.in_flight * groups_per_chunk);
  const Expr rows = normed.max_rows == 1 ? 1 : code.let("normed_rows", max(min(normed.rows, normed.max_rows), 1));
  const auto load = [&](const Expr& slot, const Expr& row, const Expr& col) {
    const TensorRow from{normed.tensor, [&](const Expr& place) { return normed.coordinates(row, place); }};
    code.repeat("group", groups_per_chunk,
                [&](const Expr& group) { x.load(slot * groups_per_chunk + group, from, col + group * chunk_strands); });
  };
  const auto step = [&](const Expr& slot, const Expr& /*col*/) -> StrandStep {
    return [&x, slot](const Real& sum, const Expr& group, const Expr& index) {
      const Real value = x.at(slot * groups_per_chunk + group, index);
      return fma(value, value, sum);
    };
  };
  const auto total_of =
      team.walk(Fold::real_sum(), {rows, normed.max_rows, normed.cols, normed.in_flight, load, step, normed.meanwhile});
  const auto finish = [&](const Expr& turn) {
    const Expr row = code.let("row", turn * team.warps() + warp());
    const Real squares(total_of(min(row, rows - 1)));
    code.when(equal(lane(), 0) & less(row, normed.max_rows), [&] {
      team.write(factors, 0, min(row, normed.max_rows - 1),
                 norm_factor(squares, symbolic::Word(normed.cols), Real(normed.eps)).expr);
    });
  };
  const int turns = ceil_div(normed.max_rows, team.warps());
  turns <= 2 ? code.repeat("turn", turns, finish) : code.loop("turn", turns, finish);
  team.barrier();
  return factors;
}

}  // namespace samebit
