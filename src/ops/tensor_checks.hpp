#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "device/overlap.hpp"
#include "samebit/device.hpp"
#include "samebit/tensor.hpp"

namespace samebit {

class Backend;

/// What every op requires of a caller's tensors. Each member throws, naming the op and the cause.
struct TensorChecks {
  std::string_view op;

  /// It has a type, extents that kernels can count, strides within memory, and an aligned address.
  void sound(std::string_view name, const Tensor& tensor) const;
  void aligned_workspace(std::span<const std::byte> workspace) const;
  /// It has memory, apart from the workspace.
  void present(std::string_view name, const Tensor& tensor, std::span<const std::byte> workspace) const;
  /// No two of its elements share an address.
  void writable(std::string_view name, const Tensor& tensor) const;
  void no_overlap(Overlap found, std::string_view written, std::string_view other, std::string_view remedy) const;
};

struct NamedArgument {
  std::string_view name;
  const Tensor* tensor;  ///< Null if it is absent.
};

/// Throws unless each tensor has memory apart from the workspace, and those after the inputs overlap nothing.
void check_apart(std::string_view op, std::span<const NamedArgument> tensors, std::size_t inputs,
                 std::span<const std::byte> workspace, std::string_view remedy);

/// For a question about a call. An address that is null, or that the device cannot reach, stands for its alignment
/// only.
bool is_on_host(Backend& backend, const void* address, Stream stream);

/// The extent along an axis counted from the last, which is 0; 1 where the tensor has no such axis.
inline std::int64_t broadcast_extent(const Tensor& tensor, int from_last) {
  return from_last < tensor.rank() ? tensor.shape()[tensor.rank() - 1 - from_last] : 1;
}

/// The stride along such an axis; 0 where the tensor broadcasts.
inline std::int64_t broadcast_stride(const Tensor& tensor, int from_last) {
  return broadcast_extent(tensor, from_last) > 1 ? tensor.strides()[tensor.rank() - 1 - from_last] : 0;
}

/// Whether an input that broadcasts to `out` has each of its elements where `out` has.
bool lies_in_place(const Tensor& input, const Tensor& out);

}  // namespace samebit
