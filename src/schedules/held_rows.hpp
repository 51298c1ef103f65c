#pragma once

#include <functional>
#include <string>

#include "compiler/ir/thread_code.hpp"

namespace samebit {

/// A thread's share of a tile, as some columns of each of some rows. Thread code counts both from 0.
class HeldRows {
 public:
  /// The rows from `live_rows` on are left out. They must be the last of every thread.
  HeldRows(const ir::Layout& layout, int live_rows);

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int cols() const { return ir::extent_of(col_digits_); }
  /// How many of a row's columns lie side by side, in the tile and in the registers.
  [[nodiscard]] int run() const { return layout_.run_along(Axis::col); }
  /// In the tile.
  [[nodiscard]] ir::Expr row_of(const ir::Expr& row) const;
  [[nodiscard]] ir::Expr col_of(const ir::Expr& col) const;
  /// In the registers.
  [[nodiscard]] ir::Expr index_of(const ir::Expr& row, const ir::Expr& col) const;

  void each_row(ir::ThreadCode& code, const ir::ThreadCode::IndexedBody& body) const {
    code.repeat("row", rows_, body);
  }
  /// Gives the first of each `width` columns.
  void each_col(ir::ThreadCode& code, const ir::ThreadCode::IndexedBody& body, int width = 1) const;
  /// Gives each element's row and its index in the registers.
  void each(ir::ThreadCode& code, const std::function<void(const ir::Expr& row, const ir::Expr& index)>& body) const;
  /// Registers for one real of each row.
  [[nodiscard]] ir::Words per_row(ir::ThreadCode& code, const std::string& name) const {
    return code.registers(name, ir::Type::f32, rows_);
  }

 private:
  ir::Layout layout_;
  Digits row_digits_, col_digits_;
  int rows_ = 0;
};

}  // namespace samebit
