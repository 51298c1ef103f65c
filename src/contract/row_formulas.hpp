#pragma once

#include "contract/elementary.hpp"

namespace samebit::scalar {

#include "contract/row_formulas.inc"
#include "contract/sample_formulas.inc"

}  // namespace samebit::scalar
