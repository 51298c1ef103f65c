#pragma once

#include <array>
#include <cstdint>

#include "contract/conv.hpp"

namespace samebit {

/// The three indices of a convolution's product. Each tensor is a matrix over two of them.
enum class ConvIndex : std::uint8_t {
  pixels,    ///< Of the tensor that no window slides over, through the whole batch.
  features,  ///< A group's channels of that tensor.
  window,    ///< The taps, and at each a group's channels of the other tensor.
};

/// A convolution as a batch of matrix products: one for each group, and in a strided input gradient for each phase.
struct ConvProduct {
  explicit ConvProduct(const ConvProblem& problem);

  const ConvProblem& problem;
  ConvTensor sliding, pointwise;  ///< [pixels, window] and [pixels, features]. The weight is [features, window].
  ConvIndex m, n, k;
  std::array<std::int64_t, 2> phases{1, 1};  ///< Along the height and the width.
  std::array<std::int64_t, 2> plane{};       ///< The pixels of one image in one product.
  std::int64_t features, window_channels;
  /// The window runs through one channel's taps first. That is free where it is not K.
  bool taps_are_inner = false;

  [[nodiscard]] ConvTensor tensor_over(ConvIndex first, ConvIndex second) const;
  [[nodiscard]] bool has_phases() const;
  /// Whether `pixels` counts the tensor's own pixels in order.
  [[nodiscard]] bool is_pixel_for_pixel(ConvTensor tensor) const;
  /// The index along which the tensor's elements lie closest, and the bytes that one access may cover.
  [[nodiscard]] ConvIndex inner_index(ConvTensor tensor) const;
  [[nodiscard]] int vector_bytes(ConvTensor tensor) const;
  /// The greatest over the phases, without the zeros that fill K's pieces.
  [[nodiscard]] std::int64_t extent(ConvIndex index) const;
  [[nodiscard]] std::int64_t matrices() const { return problem.shape.groups * phases[0] * phases[1]; }
};

}  // namespace samebit
