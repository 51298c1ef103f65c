#pragma once

#include <vector>

#include "compiler/ir/builder.hpp"
#include "schedules/attention_design.hpp"
#include "schedules/attention_interface.hpp"

// Which queries and keys a block works on. It follows `AttentionSequence`, with the integers read on the device.
namespace samebit {

class SequencePlace {
 public:
  /// Defines its values in the kernel, for every role.
  SequencePlace(ir::KernelBuilder& kernel, const AttentionProblem& problem, const AttentionInterface& in,
                const ir::Expr& sequence);

  // The slots that a query sees.
  [[nodiscard]] ir::Expr begin_of(const ir::Expr& query) const;
  [[nodiscard]] ir::Expr end_of(const ir::Expr& query) const;
  /// Which block or segment of the sequence holds a slot.
  [[nodiscard]] ir::Expr part_with(const ir::Expr& slot, int length) const { return (slot - start) / length; }
  /// The first segment that any of its queries sees, which is the workspace's first.
  [[nodiscard]] ir::Expr first_segment() const { return part_with(begin_of(0), attention_segment); }
  /// In q, out and lse.
  [[nodiscard]] std::vector<ir::Expr> coordinates_of(const ir::Expr& query, const ir::Expr& head) const;
  /// The first coordinate in the workspace.
  [[nodiscard]] ir::Expr partial_of(const ir::Expr& query) const { return max(index * in_.queries + query, 0); }

  ir::Expr index, queries, start, end;

 private:
  const AttentionProblem& problem_;
  const AttentionInterface& in_;
  ir::Expr first_token_, first_slot_;
};

/// One tile of rows, and the blocks of keys that it steps through.
class TilePlace {
 public:
  /// Declares the kernel's work map too.
  TilePlace(ir::KernelBuilder& kernel, const AttentionDesign& design, const AttentionInterface& in);

  [[nodiscard]] const SequencePlace& sequence() const { return sequence_; }
  [[nodiscard]] ir::Expr query_of(const ir::Expr& row) const { return (first_row_ + row) / design_.config.heads; }
  [[nodiscard]] ir::Expr head_of(const ir::Expr& row) const;
  [[nodiscard]] ir::Expr has(const ir::Expr& row) const { return less(first_row_ + row, end_row_); }
  /// Of a split: which of the sequence's visible segments this block has.
  [[nodiscard]] ir::Expr segment() const { return work_.segment; }

  [[nodiscard]] ir::Expr steps() const { return steps_; }
  /// In any later step, the rows up to this one see nothing.
  [[nodiscard]] ir::Expr steps_up_to(const ir::Expr& row) const;
  [[nodiscard]] ir::Expr slot_of(const ir::Expr& step) const;
  /// Whether a step ends one segment by starting the next.
  [[nodiscard]] ir::Expr turns_segment(const ir::Expr& step) const;
  /// Whether some row does not see some key of a step.
  [[nodiscard]] ir::Expr needs_mask(const ir::Expr& step) const { return unmasked_.lacks(step); }
  /// Whether some query of the sequence may see the slot. Any other may hold anything.
  [[nodiscard]] ir::Expr is_used(const ir::Expr& slot) const;
  [[nodiscard]] ir::Expr has_unused(const ir::Expr& step) const { return used_.lacks(step); }

  /// The tile's rows of q, from a channel on.
  [[nodiscard]] ir::GlobalTile query_tile(const ir::Expr& channel) const;
  /// Keys or values of a step, from one of them and a channel on. Unused slots and those after the step are zeros.
  [[nodiscard]] ir::GlobalTile cache_tile(const char* tensor, const ir::Expr& step, const ir::Expr& key,
                                          const ir::Expr& channel) const;
  /// All of a step's, for TMA, which loads unused slots too.
  [[nodiscard]] ir::GlobalTile cache_boxes(const char* tensor, const ir::Expr& step) const;

 private:
  struct Work {
    ir::Expr row, head, segment, sequence;
  };
  struct Steps {
    ir::Expr begin, end;

    [[nodiscard]] ir::Expr lacks(const ir::Expr& step) const { return less(step, begin) | less(end, step + 1); }
  };
  Work declare_work(ir::KernelBuilder& kernel) const;
  [[nodiscard]] ir::Expr page_of(const ir::Expr& slot) const;

  const AttentionDesign& design_;
  const AttentionInterface& in_;
  Work work_;
  SequencePlace sequence_;
  ir::Expr first_row_, end_row_, kv_head_, first_block_, steps_;
  ir::Expr used_from_;
  Steps unmasked_, used_;
};

}  // namespace samebit
