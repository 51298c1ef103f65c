#include <vector>

#include "contract/conv.hpp"

namespace samebit {
namespace {

/// The products of one element of the result, in the contract's order.
class Sequence {
 public:
  Sequence(const ConvCall& call, const ConvExtents& at) : call_(call), shape_(call.shape) {
    if (call.direction == ConvDirection::forward) list_forward(at[0], at[1], at[2], at[3]);
    if (call.direction == ConvDirection::grad_input) list_grad_input(at[0], at[1], at[2], at[3]);
    if (call.direction == ConvDirection::grad_weight) list_grad_weight(at[0], at[1], at[2], at[3]);
    const std::int64_t length = padded_conv_k(std::ssize(left_), call.arithmetic.k_pieces);
    left_.resize(length);
    right_.resize(length);
  }

  [[nodiscard]] float sum() const { return dot(call_.arithmetic, left_.data(), right_.data(), std::ssize(left_)); }

 private:
  /// Outside a plane it is +0, which is multiplied like any other value.
  [[nodiscard]] float element(ConvTensor tensor, const ConvExtents& at) const {
    const ConvExtents& extents = extents_[tensor];
    if (at[2] < 0 || at[2] >= extents[2] || at[3] < 0 || at[3] >= extents[3]) return 0;
    const ConvView& view = call_.tensors[tensor];
    return round_to(call_.arithmetic.operands, load_element(view.data, view.dtype, view.offset(at)));
  }

  void multiply(float left, float right) {
    left_.push_back(left);
    right_.push_back(right);
  }

  void list_forward(std::int64_t image, std::int64_t filter, std::int64_t p, std::int64_t q) {
    const std::int64_t first_channel = filter / shape_.group_filters() * shape_.group_channels();
    for (std::int64_t r = 0; r < shape_.height.kernel; ++r) {
      for (std::int64_t s = 0; s < shape_.width.kernel; ++s) {
        const std::int64_t h = shape_.height.input_at(p, r), w = shape_.width.input_at(q, s);
        for (std::int64_t c = 0; c < shape_.group_channels(); ++c) {
          multiply(element(ConvTensor::x, {image, first_channel + c, h, w}),
                   element(ConvTensor::weight, {filter, c, r, s}));
        }
      }
    }
  }

  /// A tap that falls between two of y's positions is not visited.
  void list_grad_input(std::int64_t image, std::int64_t channel, std::int64_t h, std::int64_t w) {
    const std::int64_t first_filter = channel / shape_.group_channels() * shape_.group_filters();
    for (std::int64_t r = 0; r < shape_.height.kernel; ++r) {
      for (std::int64_t s = 0; s < shape_.width.kernel; ++s) {
        const std::int64_t down = h - shape_.height.input_at(0, r), across = w - shape_.width.input_at(0, s);
        if (down % shape_.height.stride != 0 || across % shape_.width.stride != 0) continue;
        const std::int64_t p = down / shape_.height.stride, q = across / shape_.width.stride;
        for (std::int64_t filter = first_filter; filter < first_filter + shape_.group_filters(); ++filter) {
          multiply(element(ConvTensor::y, {image, filter, p, q}),
                   element(ConvTensor::weight, {filter, channel % shape_.group_channels(), r, s}));
        }
      }
    }
  }

  void list_grad_weight(std::int64_t filter, std::int64_t c, std::int64_t r, std::int64_t s) {
    const std::int64_t channel = filter / shape_.group_filters() * shape_.group_channels() + c;
    for (std::int64_t image = 0; image < shape_.images; ++image) {
      for (std::int64_t p = 0; p < extents_.y[2]; ++p) {
        for (std::int64_t q = 0; q < extents_.y[3]; ++q) {
          multiply(element(ConvTensor::y, {image, filter, p, q}),
                   element(ConvTensor::x, {image, channel, shape_.height.input_at(p, r), shape_.width.input_at(q, s)}));
        }
      }
    }
  }

  const ConvCall& call_;
  const ConvShape& shape_;
  const ByConvTensor<ConvExtents> extents_{extents_of(shape_, ConvTensor::x), extents_of(shape_, ConvTensor::weight),
                                           extents_of(shape_, ConvTensor::y)};
  std::vector<float> left_, right_;
};

float reference_value(const ConvCall& call, const ConvExtents& at) {
  const Reals reals{flushes(call.arithmetic.contract)};
  float value = Sequence(call, at).sum();
  if (call.bias) value = reals.add(value, load_element(call.bias->data, call.bias->dtype, call.bias->offset({at[1]})));
  return reals.add(value, 0);
}

}  // namespace

std::uint32_t reference_element(const ConvCall& call, const ConvExtents& at) {
  const IeeeEnvironment environment;
  return encode(call.tensors[result_of(call.direction)].dtype, reference_value(call, at));
}

void reference_conv(const ConvCall& call) {
  const IeeeEnvironment environment;
  const ConvView& result = call.tensors[result_of(call.direction)];
  const ConvExtents extents = extents_of(call.shape, result_of(call.direction));
  ConvExtents at{};
  for (at[0] = 0; at[0] < extents[0]; ++at[0]) {
    for (at[1] = 0; at[1] < extents[1]; ++at[1]) {
      for (at[2] = 0; at[2] < extents[2]; ++at[2]) {
        for (at[3] = 0; at[3] < extents[3]; ++at[3])
          store_element(result.data, result.dtype, result.offset(at), reference_value(call, at));
      }
    }
  }
}

}  // namespace samebit
