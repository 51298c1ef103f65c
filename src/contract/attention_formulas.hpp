#pragma once

#include <cmath>

#include "contract/row_formulas.hpp"

namespace samebit::scalar {

inline Real larger(Real a, Real b) { return std::fmax(a.value, b.value); }
inline Real at_least(Real x, Real floor) { return x.value < floor.value ? floor : x; }

#include "contract/attention_formulas.inc"

}  // namespace samebit::scalar
