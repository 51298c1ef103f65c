#pragma once

#include <array>

#include "contract/row_formulas.hpp"
#include "contract/row_ops.hpp"

namespace samebit::scalar {

#include "contract/pointwise_formulas.inc"

}  // namespace samebit::scalar
