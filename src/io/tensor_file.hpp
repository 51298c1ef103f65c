#pragma once

#include <filesystem>
#include <string_view>

#include "io/host_tensor.hpp"
#include "io/safetensors.hpp"
#include "samebit/weight_format.hpp"

namespace samebit {

struct LoadedTensor {
  HostTensor tensor;
  bool alone;  ///< Its file or checkpoint holds no other.
  /// The shape then counts weights, and the bytes are their blocks: the tensor has no view.
  std::optional<WeightFormat> packed;
};

enum class Packed : std::uint8_t { refused, allowed };

/// Reads `FILE` or `FILE:TENSOR`, where FILE is .npy, safetensors, GGUF, an index of shards or a model's folder. With
/// no TENSOR it takes the only one, or else the one called `usual_name`.
LoadedTensor load_tensor(std::string_view source, std::string_view usual_name, Packed packed = Packed::refused);

/// Throws unless `save_tensor` could write the type there.
void require_savable(const std::filesystem::path& path, DType dtype);

/// Writes .npy if the name says so, and else safetensors that holds the tensor as `name`.
void save_tensor(const std::filesystem::path& path, std::string_view name, const Tensor& tensor);
/// The same for one or more. Throws if a .npy file would have to hold several.
void save_tensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors);

}  // namespace samebit
