#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "io/stored_tensor.hpp"
#include "samebit/quantize.hpp"

namespace samebit {

inline constexpr std::size_t max_gguf_header_bytes = std::size_t{256} << 20;
inline constexpr std::size_t max_gguf_tensors = std::size_t{1} << 18;

bool is_gguf(const FileBytes& file);

/// Reads the header of a little-endian file of version 2 or 3, and no data. A tensor of a type that samebit lacks is
/// listed, and stops no other from being read.
StoredTensors read_gguf(const FileBytes& file);

/// For a name like `model-00002-of-00003.gguf`, the paths of all the parts; else just this one.
std::vector<std::filesystem::path> gguf_parts(const std::filesystem::path& path);

/// Writes a file of version 3 with one tensor, which must not be int8. Readers see the old file or the whole new one.
void write_gguf(const std::filesystem::path& path, std::string_view name, const WeightBlocks& weights);

}  // namespace samebit
