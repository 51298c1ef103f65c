#include "schedules/attention_parts.hpp"
#include "schedules/row_sums.hpp"

namespace samebit {

using ir::Expr;
using ir::ThreadCode;
using symbolic::Real;

symbolic::Sharpness sharpness_in(ThreadCode& code, const AttentionInterface& in) {
  const symbolic::Sharpness sharpness = symbolic::sharpness_of(Real(in.scale));
  return {Real(code.let("rate", sharpness.rate.expr)), Real(code.let("floor", sharpness.floor.expr))};
}

SegmentWeights::SegmentWeights(ThreadCode& code, const AttentionDesign& design, const TilePlace& place, HeldRows held,
                               ir::Words scores, symbolic::Sharpness sharpness)
    : decay(held.per_row(code, "decay")),
      closed_peak(held.per_row(code, "closed_peak")),
      closed_sum(held.per_row(code, "closed_sum")),
      design_(design),
      place_(place),
      held_(std::move(held)),
      scores_(scores),
      peak_(held_.per_row(code, "peak")),
      strand_(held_.per_row(code, "strand")),
      sharpness_(std::move(sharpness)) {
  open(code);
}

void SegmentWeights::open(ThreadCode& code) const {
  held_.each_row(code, [&](const Expr& row) {
    code.set(peak_.at(row), ir::real(symbolic::no_peak));
    code.set(strand_.at(row), ir::real(0));
  });
}

void SegmentWeights::mask(ThreadCode& code, const Expr& step) const {
  const Expr own_slot = code.let("own_slot", place_.slot_of(step) + held_.col_of(0));
  held_.each_row(code, [&](const Expr& row) {
    const Expr query = code.let("query", place_.query_of(held_.row_of(row)));
    const Expr before = code.let("before", place_.sequence().begin_of(query) - 1 - own_slot);
    const Expr after = code.let("after", place_.sequence().end_of(query) - own_slot);
    held_.each_col(code, [&](const Expr& col) {
      const Expr index = code.let("index", held_.index_of(row, col));
      const Expr key = code.let("key", col / 2 * (2 * attention_strands) + col % 2);
      code.set(scores_.at(index),
               select(less(before, key) & less(key, after), scores_[index], symbolic::minus_infinity().expr));
    });
  });
}

void SegmentWeights::weigh(ThreadCode& code, const Expr& step) const {
  code.when(place_.needs_mask(step), [&] { mask(code, step); });
  const Team team(code, design_.target, design_.config.warps());
  // The decay's registers hold the new peak meanwhile, so that the rows' shuffles wait together.
  held_.each_row(code, [&](const Expr& row) {
    code.set(decay.at(row), peak_[row]);
    held_.each_col(
        code, [&](const Expr& col) { code.set(decay.at(row), max(decay[row], scores_[held_.index_of(row, col)])); });
  });
  held_.each_row(code, [&](const Expr& row) {
    const Real peak(team.across_lanes(Fold::real_maximum(), decay[row], attention_strands));
    code.set(decay.at(row), weight_of(Real(peak_[row]), peak, sharpness_).expr);
    code.set(peak_.at(row), peak.expr);
    code.set(strand_.at(row), (Real(strand_[row]) * Real(decay[row])).expr);
  });
  held_.each(code, [&](const Expr& row, const Expr& index) {
    code.set(scores_.at(index), weight_of(Real(scores_[index]), Real(peak_[row]), sharpness_).expr);
    code.set(strand_.at(row), (Real(strand_[row]) + Real(scores_[index])).expr);
  });
}

void SegmentWeights::close(ThreadCode& code) const {
  const Team team(code, design_.target, design_.config.warps());
  held_.each_row(code, [&](const Expr& row) {
    code.set(closed_peak.at(row), peak_[row]);
    code.set(closed_sum.at(row), team.across_lanes(Fold::real_sum(), strand_[row], attention_strands));
  });
  open(code);
}

}  // namespace samebit
