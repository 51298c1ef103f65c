#pragma once

#include <optional>

#include "compiler/ir/thread_code.hpp"
#include "schedules/matmul_interface.hpp"

namespace samebit {

/// Thread code that reads a tile's rows of `a`, as they are after the call's leading norm.
class Activations {
 public:
  Activations(const MatmulProblem& problem, const MatmulInterface& in, MatmulPlace tile, int rows)
      : problem_(problem), in_(in), tile_(std::move(tile)), rows_(rows) {}

  /// The most rows that a tile may have under a norm.
  static constexpr int max_normalised_rows = 16;
  /// What `prepare` adds to a kernel's shared memory, at most.
  static int shared_bytes(const MatmulProblem& problem, int rows, int warps);
  /// What `fetch` adds to its registers, at most.
  static int registers(const MatmulProblem& problem, int count);

  /// Works out the norm's factors, if there is a norm. All the role's threads take part.
  void prepare(ir::ThreadCode& code, int warps, ir::Scope scope);

  /// Returns `count` values of a row from `k` on, rounded as the contract's operands. `k` is a multiple of `count`.
  /// From `end` on, which is a multiple of 32, and from the end of K on, they are zeros.
  ir::Words fetch(ir::ThreadCode& code, const ir::Expr& row, const ir::Expr& k, int count,
                  const std::optional<ir::Expr>& end = std::nullopt) const;

  /// The role's threads copy `depth` columns from `k` on to a tile of [rows, depth].
  void copy(ir::ThreadCode& code, const ir::SharedTile& to, DType dtype, int warps, const ir::Expr& k, int depth,
            const std::optional<ir::Expr>& end) const;

 private:
  [[nodiscard]] ir::Expr matrix() const { return min(tile_.batch, in_.a_batch - 1); }

  const MatmulProblem& problem_;
  const MatmulInterface& in_;
  MatmulPlace tile_;
  int rows_;
  ir::SharedTile factors_;
};

/// `k`, unless it has reached `end`: then a coordinate beyond every tensor.
ir::Expr before(const ir::Expr& k, const std::optional<ir::Expr>& end);

/// Stores a tile's elements from (row, col) on along its row, in accesses as wide as its layout allows.
void store_run(ir::ThreadCode& code, const ir::SharedTile& to, DType dtype, const ir::Expr& row, const ir::Expr& col,
               const ir::Words& values, int count);

/// Runs `body` once for each number below `count`, dealt out to the role's threads.
void share_out(ir::ThreadCode& code, int count, int warps,
               const std::function<void(const ir::Expr& turn, const ir::Expr& item)>& body);

}  // namespace samebit
