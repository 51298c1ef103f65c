#pragma once

#include <array>
#include <cstdint>

namespace samebit {

inline constexpr int max_tensor_rank = 4;

struct TensorArgument {
  void* data = nullptr;
  std::array<std::int64_t, max_tensor_rank> strides{};  ///< In elements.
};

/// The run-time values of one call, in the order in which its schedule declares them.
struct Arguments {
  std::array<std::int32_t, 16> scalars{};  ///< An f32 scalar is stored as its bits.
  std::array<TensorArgument, 10> tensors{};
};

}  // namespace samebit
