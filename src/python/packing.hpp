#pragma once

#include <cstdint>

#include "samebit/tensor.hpp"
#include "samebit/weight_format.hpp"

namespace samebit::python {

/// The address of `words`. Throws unless they are just what the panels of such weights occupy.
const void* panels_in(const Tensor& words, WeightFormat format, std::int64_t n, std::int64_t k);

}  // namespace samebit::python
