#pragma once

#include "contract/elementary.hpp"

namespace samebit::scalar {

#include "contract/int_dot.inc"

}  // namespace samebit::scalar
