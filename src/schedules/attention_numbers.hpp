#pragma once

#include "schedules/expr_numbers.hpp"

namespace samebit::symbolic {

inline Real larger(const Real& a, const Real& b) { return Real(ir::max(a.expr, b.expr)); }
inline Real at_least(const Real& x, const Real& floor) { return Real(ir::max_or_nan(x.expr, floor.expr)); }

#include "contract/attention_formulas.inc"

}  // namespace samebit::symbolic
