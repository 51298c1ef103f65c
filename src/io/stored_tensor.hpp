#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "io/host_tensor.hpp"
#include "samebit/weight_format.hpp"

namespace samebit {

/// A tensor as its file describes it. It may be of a type that samebit cannot compute with.
struct StoredTensor {
  std::string type;  ///< `BF16`, `I64`, `Q4_K`
  Shape shape;       ///< The last axis is the fastest.
  FileBytes bytes;   ///< Empty if the file's format leaves the size of an unknown type open.
  std::optional<WeightFormat> packed;

  [[nodiscard]] std::optional<DType> dtype() const;
  [[nodiscard]] std::optional<DType> real_dtype() const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// As both safetensors and GGUF spell it.
std::string_view stored_type_of(DType dtype);

/// Throws if the bytes of two tensors of one file overlap. Returns how many they take in all.
std::size_t require_apart(const StoredTensors& tensors);

}  // namespace samebit
