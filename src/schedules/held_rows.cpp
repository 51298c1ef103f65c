#include "schedules/held_rows.hpp"

namespace samebit {

using ir::Expr;

HeldRows::HeldRows(const ir::Layout& layout, int live_rows) : layout_(layout) {
  for (const Digit& digit : layout.elements) (digit.axis == Axis::row ? row_digits_ : col_digits_).push_back(digit);
  while (rows_ < ir::extent_of(row_digits_) && ir::offset_of(row_digits_, rows_).row < live_rows) ++rows_;
}

Expr HeldRows::row_of(const Expr& row) const {
  return layout_.thread_offset().row + ir::offset_of(row_digits_, row).row;
}
Expr HeldRows::col_of(const Expr& col) const {
  return layout_.thread_offset().col + ir::offset_of(col_digits_, col).col;
}

Expr HeldRows::index_of(const Expr& row, const Expr& col) const {
  Expr index = 0;
  ir::Position<int> passed{1, 1};
  int weight = 1;
  for (const Digit& digit : layout_.elements) {
    index = index + (digit.axis == Axis::row ? row : col) / passed[digit.axis] % digit.extent * weight;
    passed[digit.axis] *= digit.extent;
    weight *= digit.extent;
  }
  return index;
}

void HeldRows::each_col(ir::ThreadCode& code, const ir::ThreadCode::IndexedBody& body, int width) const {
  code.repeat("col", cols() / width, [&](const Expr& index) { body(index * width); });
}

void HeldRows::each(ir::ThreadCode& code, const std::function<void(const Expr&, const Expr&)>& body) const {
  each_row(code, [&](const Expr& row) {
    each_col(code, [&](const Expr& col) { body(row, code.let("index", index_of(row, col))); });
  });
}

}  // namespace samebit
