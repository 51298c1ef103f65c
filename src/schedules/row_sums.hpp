#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "contract/row_ops.hpp"
#include "schedules/row_groups.hpp"

// Thread code for sums along a row, in the contract's order. A warp takes a chunk: each lane owns eight of its strands,
// and so one group of every 256 elements.
namespace samebit {

inline constexpr int groups_per_chunk = row_chunk / chunk_strands;
/// A whole chunk as one group in each thread of four warps.
inline constexpr Spread thin_spread{group_size / groups_per_chunk, row_chunk / group_size};

/// How partial results combine.
struct Fold {
  ir::Expr identity;
  std::function<ir::Expr(const ir::Expr&, const ir::Expr&)> join;

  static Fold real_sum();
  static Fold real_maximum();
};

/// Continues a strand with element `index` of a thread's group.
using StrandStep =
    std::function<symbolic::Real(const symbolic::Real& sum, const ir::Expr& group, const ir::Expr& index)>;

/// All the warps of a role, and the barrier that joins them. Every one of them must run the code that it writes.
class Team {
 public:
  Team(ir::ThreadCode& code, const Target& target, int warps, ir::Scope scope = ir::Scope::block)
      : code_(code), has_shuffles_(target.has_warp_scope()), warps_(warps), scope_(scope) {}

  [[nodiscard]] ir::ThreadCode& code() const { return code_; }
  [[nodiscard]] int warps() const { return warps_; }
  void barrier() const { code_.barrier(scope_); }

  /// A new region of words.
  [[nodiscard]] ir::SharedTile cells(const std::string& name, int rows, int cols) const;
  void write(const ir::SharedTile& cells, const ir::Expr& row, const ir::Expr& col, const ir::Expr& value) const;
  [[nodiscard]] ir::Expr read(const ir::Address& from, ir::Type type) const;

  /// The tree over each run of `lanes` lanes, a power of two, in all of them.
  [[nodiscard]] ir::Expr across_lanes(const Fold& fold, const ir::Expr& value, int lanes = warp_size) const;
  /// The tree over all the team's threads, for each of the values.
  [[nodiscard]] std::vector<ir::Expr> across_threads(const Fold& fold, std::vector<ir::Expr> values) const;

  /// A chunk's total, from `groups` groups in each of the spread's lanes. With several runs to a group it needs
  /// shuffles, and at least as many lanes as runs.
  [[nodiscard]] ir::Expr chunk_total(const Fold& fold, const StrandStep& step, const Spread& spread,
                                     int groups = groups_per_chunk) const;
  /// The total of a warp's quarter of a chunk that has the `thin_spread`.
  [[nodiscard]] ir::Expr quarter_total(const Fold& fold, const StrandStep& step) const;
  /// A row's total, from the first `count` of a row of cells, which hold its chunks' or its strands' totals, or those
  /// of up to 32 quarters.
  [[nodiscard]] ir::Expr row_total(const Fold& fold, const ir::SharedTile& totals, const ir::Expr& row,
                                   const ir::Expr& count) const;

  /// Rows of any length, which the warps share strand by strand.
  struct Walk {
    ir::Expr rows = 1;  ///< From 1 to max_rows.
    int max_rows = 1;
    ir::Expr cols;
    int in_flight = 1;  ///< Chunks that a warp loads before it uses the first.
    /// Loads the thread's groups of a chunk, the first of which starts at `col`, into one of `in_flight` slots.
    std::function<void(const ir::Expr& slot, const ir::Expr& row, const ir::Expr& col)> load;
    std::function<StrandStep(const ir::Expr& slot, const ir::Expr& col)> step;
    ir::ThreadCode::Body meanwhile;  ///< Optional. It runs once, behind the first loads.
    Spread spread{group_size, warp_size};
    bool backwards = false;  ///< Only for a fold in which order does not matter.
  };
  /// Ends with a barrier. Returns what writes the code for a row's total.
  [[nodiscard]] std::function<ir::Expr(const ir::Expr& row)> walk(const Fold& fold, const Walk& rows) const;

 private:
  ir::ThreadCode& code_;
  bool has_shuffles_;
  int warps_;
  ir::Scope scope_;
  /// Where lanes meet without shuffles. Each use ends with a barrier, so all share it.
  mutable std::optional<ir::SharedTile> exchange_;
};

/// Rows whose RMSNorm a kernel applies as it loads them.
struct NormedRows {
  int tensor = 0;  ///< Its contiguous axis, if it promises wide accesses, is the one that `col` runs along.
  std::function<std::vector<ir::Expr>(const ir::Expr& row, const ir::Expr& col)> coordinates;
  ir::Expr rows = 1;  ///< That exist, from 1 on; any above max_rows are left out.
  int max_rows = 1;
  ir::Expr cols, eps;
  int in_flight = 1;               ///< Each takes 16 registers, or 32 for f32 or unaligned elements.
  ir::ThreadCode::Body meanwhile;  ///< As a walk's.
};

/// Returns a new f32 region of 1 x max_rows with each row's factor for `rms_norm_element`; rows that do not exist have
/// the last one's. It ends with a barrier, and may run again without another.
ir::SharedTile rms_norm_factors(const Team& team, const NormedRows& normed);

}  // namespace samebit
