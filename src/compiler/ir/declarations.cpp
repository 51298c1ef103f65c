#include "compiler/ir/declarations.hpp"

namespace samebit::ir {

Expr Region::offset_of(const Expr& row, const Expr& col, bool swizzled) const {
  const Expr byte = col * size_of(dtype);
  const int span = swizzle_bytes;
  if (span == 0) return row * pitch() + byte;
  const bool has_panels = row_bytes() > span;
  const Expr panel = has_panels ? byte / span * panel_bytes() : 0;
  const Expr within = has_panels ? byte % span : byte;
  const Expr permutation = swizzled ? row / (128 / span) % (span / 16) * 16 : 0;
  return panel + row * span + (within ^ permutation);
}

}  // namespace samebit::ir
