#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "samebit/tensor.hpp"

// What the ops' judges share.
namespace samebit {

/// `count` indices below `extent`, but two at least: the first, the last, and one from each equal part between.
std::vector<std::int64_t> spread(std::int64_t extent, std::int64_t count);

/// The elements of an output's memory that are not poison.
std::int64_t count_written(std::span<const std::byte> memory, DType dtype);

}  // namespace samebit
