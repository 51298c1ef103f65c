#include "contract/cases/conv_inputs.hpp"

#include <algorithm>
#include <cstdlib>

namespace samebit::cases {

ConvInputs::ConvInputs(const ConvRecipe& recipe)
    : state_(recipe.seed),
      call_{.direction = recipe.direction, .shape = recipe.shape, .arithmetic = recipe.arithmetic} {
  for (const ConvTensor tensor : all_conv_tensors) {
    call_.tensors[tensor] = make(recipe.tensors[tensor], extents_of(recipe.shape, tensor), memory_[tensor]);
  }
  if (recipe.bias && recipe.direction == ConvDirection::forward) {
    call_.bias = make(*recipe.bias, {recipe.shape.filters, 1, 1, 1}, bias_memory_);
  }
}

std::vector<std::byte> ConvInputs::result_of(const Conv& conv) const {
  const ConvTensor tensor = samebit::result_of(call_.direction);
  std::vector<std::byte> result = memory_[tensor];
  ConvCall call = call_;
  void*& data = call.tensors[tensor].data;
  data = result.data() + (static_cast<std::byte*>(data) - memory_[tensor].data());
  conv(call);
  return result;
}

// The memory starts and ends with an element, so that a sanitizer sees any read outside. The gaps hold NaNs.
ConvView ConvInputs::make(const ConvOperand& operand, const ConvExtents& extents, std::vector<std::byte>& memory) {
  ConvView view{.dtype = operand.dtype};
  std::int64_t pitch = 1, first = 0, count = 1;
  for (int place = 3; place >= 0; --place) {
    const int axis = operand.order.at(place);
    view.strides[axis] = pitch * operand.steps[axis];
    const std::int64_t span = (extents[axis] - 1) * std::abs(view.strides[axis]);
    if (view.strides[axis] < 0) first += span;
    count += span;
    pitch += span + operand.gaps[axis];
  }
  memory.assign(count * size_of(view.dtype), std::byte{0xFF});
  view.data = memory.data() + first * size_of(view.dtype);
  for (const ConvExtents& at : all_coordinates(extents)) {
    store_element(view.data, view.dtype, view.offset(at), random_value(operand.values, state_));
  }
  return view;
}

std::vector<ConvExtents> all_coordinates(const ConvExtents& extents) {
  std::vector<ConvExtents> all(extents[0] * extents[1] * extents[2] * extents[3]);
  for (std::size_t i = 1; i < all.size(); ++i) {
    all[i] = all[i - 1];
    for (int axis = 3; ++all[i][axis] == extents[axis]; --axis) all[i][axis] = 0;
  }
  return all;
}

ConvShape random_conv_shape(std::uint64_t& state) {
  const auto up_to = [&](std::int64_t most) -> std::int64_t { return 1 + next_random(state) % most; };
  const auto mostly_one = [&](std::int64_t most) { return up_to(2) == 1 ? 1 : up_to(most); };
  const auto axis_of = [&](std::int64_t input) {
    ConvAxis axis{input, up_to(4), mostly_one(4), mostly_one(4) - 1, mostly_one(3)};
    axis.padding = std::max(axis.padding, ceil_div<std::int64_t>(axis.reach() + 1 - input, 2));
    return axis;
  };
  constexpr double most_flops = 3e5;
  for (;;) {
    ConvShape shape{.images = up_to(3)};
    const bool depthwise = up_to(4) == 1;
    shape.groups = depthwise ? up_to(80) : mostly_one(3);
    shape.channels = shape.groups * (depthwise ? 1 : up_to(up_to(2) == 1 ? 4 : 80));
    shape.filters = shape.groups * (depthwise ? mostly_one(3) : up_to(up_to(2) == 1 ? 4 : 80));
    shape.height = axis_of(up_to(9));
    shape.width = axis_of(up_to(3) == 1 ? std::array{41, 47, 55}.at(up_to(3) - 1) : up_to(20));
    if (shape.flops() <= most_flops) return shape;
  }
}

}  // namespace samebit::cases
