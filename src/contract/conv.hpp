#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "contract/contract.hpp"
#include "contract/matmul.hpp"
#include "samebit/conv.hpp"

namespace samebit {

/// The limit on a kernel's side, a stride, a padding and a dilation.
inline constexpr std::int64_t max_conv_window = 1 << 12;
/// The limit on the pixels of x and of y over the whole batch, on R * S times C or O, and on a padded side.
inline constexpr std::int64_t max_conv_extent = 1 << 29;
/// Each of a convolution's `k_pieces` is a multiple of this long.
inline constexpr int conv_piece_unit = 64;

inline constexpr std::array all_conv_directions{ConvDirection::forward, ConvDirection::grad_input,
                                                ConvDirection::grad_weight};
/// `conv2d`, `conv2d_grad_input` or `conv2d_grad_weight`.
std::string_view name_of(ConvDirection direction);

/// The height or the width.
struct ConvAxis {
  std::int64_t input = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;

  bool operator==(const ConvAxis&) const = default;
  /// From the kernel's first tap to its last.
  [[nodiscard]] std::int64_t reach() const { return (kernel - 1) * dilation; }
  [[nodiscard]] std::int64_t output() const { return (input + 2 * padding - reach() - 1) / stride + 1; }
  /// Where in x a tap of an output lies. It may be outside.
  [[nodiscard]] std::int64_t input_at(std::int64_t output, std::int64_t tap) const {
    return output * stride - padding + tap * dilation;
  }
};

struct ConvShape {
  std::int64_t images = 1, channels = 1, filters = 1;  ///< N, C and O, over all groups.
  std::int64_t groups = 1;
  ConvAxis height, width;

  bool operator==(const ConvShape&) const = default;
  [[nodiscard]] std::int64_t group_channels() const { return channels / groups; }
  [[nodiscard]] std::int64_t group_filters() const { return filters / groups; }
  [[nodiscard]] std::int64_t taps() const { return height.kernel * width.kernel; }
  [[nodiscard]] std::int64_t output_pixels() const { return height.output() * width.output(); }  ///< Of one image.
  [[nodiscard]] double flops() const;
};

/// The three tensors. In a gradient's call, two of them are gradients.
enum class ConvTensor : std::uint8_t { x, weight, y };
inline constexpr std::array all_conv_tensors{ConvTensor::x, ConvTensor::weight, ConvTensor::y};

using ConvExtents = std::array<std::int64_t, 4>;
ConvExtents extents_of(const ConvShape& shape, ConvTensor tensor);

constexpr ConvTensor result_of(ConvDirection direction) {
  if (direction == ConvDirection::forward) return ConvTensor::y;
  return direction == ConvDirection::grad_input ? ConvTensor::x : ConvTensor::weight;
}

/// Something for each of the three tensors.
template <class T>
struct ByConvTensor {
  T x{}, weight{}, y{};

  bool operator==(const ByConvTensor&) const = default;
  T& operator[](ConvTensor tensor) { return tensor == ConvTensor::x ? x : (tensor == ConvTensor::y ? y : weight); }
  const T& operator[](ConvTensor tensor) const {
    return tensor == ConvTensor::x ? x : (tensor == ConvTensor::y ? y : weight);
  }
};

/// Strides count elements, and may be 0 or negative.
struct ConvView {
  void* data = nullptr;
  DType dtype = DType::f32;
  ConvExtents strides{};

  [[nodiscard]] std::int64_t offset(const ConvExtents& at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
  }
};

/// One checked call. No extent is 0.
struct ConvCall {
  ConvDirection direction = ConvDirection::forward;
  ConvShape shape;
  ByConvTensor<ConvView> tensors;
  std::optional<ConvView> bias;  ///< [filters], by its first stride. Only forward.
  Arithmetic arithmetic;
};

/// Which axis has a stride of 1.
enum class ConvOrder : std::uint8_t { channels_last, channels_first, neither };

/// What a kernel may assume about one of the three tensors in memory.
struct ConvLayout {
  DType dtype = DType::f32;
  ConvOrder order = ConvOrder::channels_last;
  /// Up to 16. It divides the address, the strides that leave a run, and a run: a group's channels, or a whole plane
  /// whose rows are joined. Above one element's size, those strides are positive.
  int vector_bytes = 16;
  bool joins_rows = true;    ///< One stride leads through all the pixels of a plane.
  bool joins_images = true;  ///< It leads on through the batch. Only under channels_last.
  bool on_host = false;      ///< As in OperandLayout.

  bool operator==(const ConvLayout&) const = default;
};

/// A call without its addresses and strides: all that decides which schedules are legal.
struct ConvProblem {
  ConvDirection direction = ConvDirection::forward;
  ConvShape shape;
  ByConvTensor<ConvLayout> layouts;
  std::optional<DType> bias;
  Arithmetic arithmetic;

  bool operator==(const ConvProblem&) const = default;
};

ConvProblem problem_of(const ConvCall& call);

/// The stride from a pixel to the next one in memory's order, even where the rows or planes are one pixel long.
std::int64_t pixel_stride(const ConvView& view, const ConvExtents& extents);

/// What `k_pieces` of 0 stands for. A weight gradient gets the most, up to 64, that keep all the pieces' sums within
/// 3 * 2^19 numbers, and each piece 256 products long.
int default_k_pieces(ConvDirection direction, const ConvShape& shape);

/// The length to which a sequence of so many products is filled with +0 in both operands.
constexpr std::int64_t padded_conv_k(std::int64_t k, int k_pieces) {
  return k_pieces == 1 ? k : round_up(k, std::int64_t{conv_piece_unit} * k_pieces);
}

/// The taps that an input gradient visits along one axis, at the coordinates i * stride + phase.
struct GradientTaps {
  GradientTaps(const ConvAxis& axis, std::int64_t phase);

  std::int64_t count = 0;
  std::int64_t first = 0, step = 1;  ///< Visit j is the kernel's tap first + j * step.
  std::int64_t shift = 0, back = 1;  ///< It meets y at i + shift - j * back, which may be outside.
};

/// The bits of one element of the result, by the definition. The call's memory is on the host, and is not written.
std::uint32_t reference_element(const ConvCall& call, const ConvExtents& at);

/// Writes all of the result, by the definition.
void reference_conv(const ConvCall& call);

}  // namespace samebit
