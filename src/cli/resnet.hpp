#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/workload.hpp"

namespace samebit::cli {

inline constexpr std::string_view resnet_name = "resnet-50";

/// torchvision's ResNet-50 (v1.5) on images of 224 by 224: each convolution in all three directions, and the linear
/// layer. It reads the settings `dtype`, `layout` and `batch`. A `max_batch` above 0 asks for a ladder of batches.
std::vector<Item> resnet_items(std::int64_t max_batch, const std::string& contract, const Settings& given);

}  // namespace samebit::cli
