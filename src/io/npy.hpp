#pragma once

#include <filesystem>

#include "io/host_tensor.hpp"

namespace samebit {

bool is_npy(const FileBytes& file);

/// Reads versions 1 to 3 of NumPy's format: float32, float16, int8, int32 or int64, in either byte order and either
/// axis order.
HostTensor read_npy(const FileBytes& file);

/// Throws if NumPy's format cannot hold the type.
void require_npy_type(const std::filesystem::path& path, DType dtype);

/// Writes a dense host tensor. Readers see the old file or the whole new one.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace samebit
