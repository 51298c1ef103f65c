#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "io/stored_tensor.hpp"

namespace samebit {

/// Checks the header, and reads no data.
StoredTensors read_safetensors(const FileBytes& file);

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
};

/// Writes dense host tensors. Readers see the old file or the whole new one.
void write_safetensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors);

}  // namespace samebit
