#pragma once

#include "samebit/quantize.hpp"
#include "support/values.hpp"

namespace samebit::test {

/// Random codes, under scales of that kind.
QuantizedWeight weights_with(Values values, WeightFormat format, std::int64_t n, std::int64_t k);

/// With cancelling values, this many weights of a row are followed by their negatives.
std::int64_t mirrored_depth(const QuantizedWeight& weights);

}  // namespace samebit::test
