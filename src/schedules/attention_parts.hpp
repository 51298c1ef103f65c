#pragma once

#include "schedules/attention_numbers.hpp"
#include "schedules/attention_place.hpp"
#include "schedules/held_rows.hpp"

// The thread code that all of attention's kernels share.
namespace samebit {

/// Names the values, for the rest of the role's code.
symbolic::Sharpness sharpness_in(ir::ThreadCode& code, const AttentionInterface& in);

/// One segment's peak and sum of weights, for rows whose four strands lie in four neighbouring lanes.
class SegmentWeights {
 public:
  SegmentWeights(ir::ThreadCode& code, const AttentionDesign& design, const TilePlace& place, HeldRows held,
                 ir::Words scores, symbolic::Sharpness sharpness);

  [[nodiscard]] const HeldRows& held() const { return held_; }

  /// Turns a step's scores into weights, in place, and sets `decay`.
  void weigh(ir::ThreadCode& code, const ir::Expr& step) const;
  /// Sets `closed_peak` and `closed_sum`, and starts the next segment.
  void close(ir::ThreadCode& code) const;

  ir::Words decay, closed_peak, closed_sum;  ///< For each row.

 private:
  void open(ir::ThreadCode& code) const;
  void mask(ir::ThreadCode& code, const ir::Expr& step) const;

  const AttentionDesign& design_;
  const TilePlace& place_;
  HeldRows held_;
  ir::Words scores_, peak_, strand_;
  symbolic::Sharpness sharpness_;
};

/// One segment's accumulator, and the total of the segments before it.
class SegmentSums {
 public:
  /// Gives a value of one of the thread's rows.
  using OfRow = std::function<ir::Expr(ir::ThreadCode& code, const ir::Expr& row)>;
  struct Closed {
    OfRow peak, sum;
  };

  SegmentSums(ir::ThreadCode& code, const AttentionDesign& design, const AttentionInterface& in, const TilePlace& place,
              const ir::FragmentTile& sums, symbolic::Sharpness sharpness);

  [[nodiscard]] const HeldRows& held() const { return held_; }

  void decay(ir::ThreadCode& code, const OfRow& factor) const;
  /// Adds the segment to the total, and starts the next.
  void fold(ir::ThreadCode& code, const Closed& closed) const;
  /// Ends with the last segment, and writes the result; of a split, the segment itself.
  void finish(ir::ThreadCode& code, const Closed& closed) const;

 private:
  using Value = std::function<ir::Expr(const symbolic::Real& sum)>;

  void restart(ir::ThreadCode& code) const;
  void join_total(ir::ThreadCode& code, const Closed& closed) const;
  void each_total(ir::ThreadCode& code, const ir::Expr& row,
                  const std::function<void(const ir::Expr& vector, const ir::Expr& col)>& body) const;
  void store_row(ir::ThreadCode& code, int tensor, std::vector<ir::Expr> leading, const ir::Expr& row,
                 const Value& value) const;
  [[nodiscard]] bool can_store_vectors() const;
  void store_vectors(ir::ThreadCode& code, std::vector<ir::Expr> at, const ir::Expr& is_wanted, const ir::Expr& row,
                     const Value& value) const;

  const AttentionDesign& design_;
  const AttentionInterface& in_;
  const TilePlace& place_;
  HeldRows held_;
  int width_;  ///< Of the vectors in which the total is kept.
  ir::Words sums_, total_, total_peak_, total_sum_;
  ir::SharedTile parked_;
  symbolic::Sharpness sharpness_;
};

/// Writes a query's log-sum-exp, if the call wants it.
void store_log_sum_exp(ir::ThreadCode& code, const AttentionInterface& in, const std::vector<ir::Expr>& coordinates,
                       const ir::Expr& peak, const ir::Expr& sum, const ir::Expr& is_writer);

// The builders.

/// Scores stay in the registers of the warps that go on to multiply them.
ir::KernelSchedule build_whole_attention(const AttentionDesign& design, const AttentionInterface& in);
/// Operands arrive in slices, and scores pass through shared memory. It suits any instruction, type and layout.
ir::KernelSchedule build_sliced_attention(const AttentionDesign& design, const AttentionInterface& in);
/// Folds the segments that a split has left in the workspace.
ir::KernelSchedule build_attention_fold(const AttentionProblem& problem, const AttentionInterface& in);

}  // namespace samebit
