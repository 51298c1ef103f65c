#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "contract/cases/inputs.hpp"
#include "contract/conv.hpp"

namespace samebit::cases {

using Conv = std::function<void(const ConvCall&)>;

/// A tensor's axes, from the slowest in memory to the fastest.
using AxisOrder = std::array<int, 4>;
inline constexpr AxisOrder channels_first{0, 1, 2, 3}, channels_last{0, 2, 3, 1};

/// The default is dense.
struct ConvOperand {
  DType dtype = DType::f32;
  AxisOrder order = channels_first;
  ConvExtents steps{1, 1, 1, 1};  ///< Each axis's stride, over the least that it could be. May be zero or negative.
  ConvExtents gaps{};             ///< Unused elements after each axis.
  Values values;
};

struct ConvRecipe {
  ConvDirection direction = ConvDirection::forward;
  ConvShape shape;
  Arithmetic arithmetic;
  ByConvTensor<ConvOperand> tensors;
  std::optional<ConvOperand> bias;  ///< Only `conv2d` gets it.
  std::uint64_t seed = 0;
};

/// A call and its memory. The values come from integer arithmetic alone, and do not depend on the strides unless one is
/// 0.
class ConvInputs {
 public:
  explicit ConvInputs(const ConvRecipe& recipe);

  [[nodiscard]] const ConvCall& call() const { return call_; }

  /// All of the result's memory after a run on a fresh copy of it, the gaps between its elements included.
  [[nodiscard]] std::vector<std::byte> result_of(const Conv& conv) const;

 private:
  ConvView make(const ConvOperand& operand, const ConvExtents& extents, std::vector<std::byte>& memory);

  std::uint64_t state_;
  ByConvTensor<std::vector<std::byte>> memory_;
  std::vector<std::byte> bias_memory_;
  ConvCall call_;
};

/// The coordinates of all of a tensor's elements, the last axis fastest.
std::vector<ConvExtents> all_coordinates(const ConvExtents& extents);

/// A small shape with any kernel, stride, padding, dilation and groups. Some are 41, 47 or 55 wide, where a division by
/// an f32 reciprocal goes wrong. Advances `state`.
ConvShape random_conv_shape(std::uint64_t& state);

}  // namespace samebit::cases
