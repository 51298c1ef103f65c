#pragma once

#include <string>
#include <vector>

#include "compiler/ir/schedule.hpp"
#include "contract/attention.hpp"
#include "schedules/attention_config.hpp"

namespace samebit {

/// A split keeps a partial result for each query and segment, so it is for few queries only.
inline constexpr std::int64_t max_split_queries = 64;

/// What follows from a config for one problem and target. Only `refusal` may be used until that is empty.
struct AttentionDesign {
  AttentionDesign(const AttentionProblem& problem, const AttentionConfig& config, const Target& target);

  /// Why the kernels cannot be built; empty if they can.
  [[nodiscard]] std::string refusal() const;

  [[nodiscard]] int threads() const { return config.warps() * warp_size; }
  /// Of a math thread, with some for addresses.
  [[nodiscard]] int registers() const;
  /// What a math thread may have, if it takes registers from a loader's warpgroup; else 0.
  [[nodiscard]] int moved_registers() const;
  [[nodiscard]] int shared_bytes() const;
  /// How many blocks fit one multiprocessor; 0 if one does not have the registers.
  [[nodiscard]] int resident_blocks() const;

  const AttentionProblem& problem;
  AttentionConfig config;
  const Target& target;
  const MmaInstruction* instruction;
  ir::Tiling scores, sums;  ///< Of the two products.
  ir::Tiling own_sums;      ///< How threads hold the second one's result: as `sums`, unless that is opaque.
  int value_rows;           ///< The keys whose values arrive together.
  int box_rows;             ///< The keys that TMA loads at once.
  int piece;                ///< The channels of a score's first chain.
  // Those that the schedule does not have are empty.
  ir::Region queries, keys, values;
  ir::Region parked_total;
  ir::Region passed_scores, passed_weights, passed_sums, row_notes;
};

}  // namespace samebit
