#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "contract/matmul.hpp"

// The parts that every op's tuning classes are spelt with.
namespace samebit {

/// The bucket of a number of rows: 1, 2-8, 9-16, then up to each power of two.
std::string bucket_text(std::int64_t rows);

/// The most rows of each bucket, up to `most`.
std::vector<std::int64_t> batch_ladder(std::int64_t most);

/// `bf16/rows/16`
std::string layout_text(const OperandLayout& layout);

}  // namespace samebit
