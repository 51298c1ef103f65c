#pragma once

#include <optional>

#include "compiler/ir/thread_code.hpp"
#include "schedules/matmul_interface.hpp"

namespace samebit {

/// Thread code that reads a tile's rows of `a`, as they are after the call's leading norm.
class Activations {
 public:
  /// A thread takes `run` neighbours along K at a time, and can have `slots` such runs in flight.
  struct Shape {
    int rows, warps;
    int run = 8, slots = 1;
    int chunks = 1;  ///< That a warp has in flight for a norm's sum.
  };

  /// The first of a run, whose `k` is a multiple of the run. From the end of K on, elements are zeros.
  struct Start {
    ir::Expr row, k;
  };

  /// So many columns from `k` on, shared by the role's threads. From `end` on, a multiple of 32, they are zeros.
  struct Columns {
    ir::Expr k;
    int count;
    std::optional<ir::Expr> end;
  };

  Activations(const MatmulProblem& problem, const MatmulInterface& in, MatmulPlace tile, const Shape& shape)
      : problem_(problem), in_(in), tile_(std::move(tile)), shape_(shape) {}

  /// The shape with a slot for each run that a thread has of so many columns.
  static Shape shape_for(int rows, int warps, int columns);
  /// What it adds to a kernel, at most.
  static int shared_bytes(const MatmulProblem& problem, const Shape& shape);
  static int registers(const MatmulProblem& problem, const Shape& shape);

  /// Works out the norm's factors, if there is a norm. All the role's threads take part. The loads of
  /// `meanwhile` queue behind its own, and are in flight while it works.
  void prepare(ir::ThreadCode& code, const Target& target, ir::Scope scope, const ir::ThreadCode::Body& meanwhile = {});

  void load(ir::ThreadCode& code, const ir::Expr& slot, const Start& start) const;
  /// The values of a run that was loaded, rounded as the contract's operands.
  ir::Words values(ir::ThreadCode& code, const ir::Expr& slot, const Start& start) const;

  void load(ir::ThreadCode& code, const Columns& columns) const;
  /// Columns that were loaded, to a tile of [rows, count].
  void store(ir::ThreadCode& code, const Columns& columns, const ir::SharedTile& to, DType dtype) const;

 private:
  [[nodiscard]] std::vector<ir::Expr> coordinates(const ir::Expr& row, const ir::Expr& k) const {
    return {min(tile_.batch, in_.a_batch - 1), tile_.m + row, k};
  }
  void for_each_run(ir::ThreadCode& code, const Columns& columns,
                    const std::function<void(const ir::Expr& slot, const Start&, const ir::Expr& col)>& body) const;

  const MatmulProblem& problem_;
  const MatmulInterface& in_;
  MatmulPlace tile_;
  Shape shape_;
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
