#include "schedules/conv_side.hpp"

#include <algorithm>
#include <climits>

namespace samebit {

using ir::Expr;
using ir::PixelWalk;

ConvSide::ConvSide(const ConvProduct& product, int side)
    : axis(side == 0 ? product.problem.shape.height : product.problem.shape.width),
      positions(as_int(product.plane.at(side))),
      is_gradient_(product.problem.direction == ConvDirection::grad_input),
      phases_(as_int(product.phases.at(side))),
      walk_{as_int(-axis.padding), as_int(axis.padding - axis.reach()), as_int(axis.stride)},
      last_offset_(as_int(axis.reach())) {
  if (!is_gradient_) return;
  std::int64_t lowest = INT_MAX, highest = INT_MIN, most = 0;
  for (int phase = 0; phase < phases_; ++phase) {
    const GradientTaps taps(axis, phase);
    if (taps.count == 0) continue;
    lowest = std::min(lowest, taps.shift - (taps.count - 1) * taps.back);
    highest = std::max(highest, taps.shift);
    if (taps.count > most) longest_phase_ = phase;
    most = std::max(most, taps.count);
  }
  if (most == 0) lowest = highest = 0;
  walk_ = {as_int(lowest), as_int(lowest + positions - axis.output()), 1};
  last_offset_ = as_int(highest - lowest);
}

ConvSide::Taps ConvSide::taps_in(const Expr& turn, const ir::Loader::Namer& named) const {
  const int kernel = as_int(axis.kernel), stride = as_int(axis.stride), dilation = as_int(axis.dilation);
  if (!is_gradient_) return {0, kernel, 0, 0, 1, dilation};
  const GradientTaps any(axis, 0);
  const int step = as_int(any.step), back = as_int(any.back), common = stride / step;
  int inverse = 0;
  while (inverse * back % step != 1 % step) ++inverse;
  const Expr phase = named("phase", (turn + longest_phase_) % phases_);
  const Expr distance = phase + as_int(axis.padding);
  const Expr first = named("first_tap", distance / common % step * inverse % step);
  const Expr count = equal(distance % common, 0) * ((kernel + step - 1 - first) / step);
  // Division is unsigned, so the dividend is lifted above 0.
  const Expr shift = (distance + (stride - first) * dilation) / stride - (dilation + walk_.first);
  return {phase, named("taps", count), first, named("shift", shift), step, -back};
}

std::optional<PixelWalk> walk_through(const ConvProduct& product, ConvTensor tensor) {
  if (tensor != product.sliding) return PixelWalk{};
  const ConvShape& shape = product.problem.shape;
  if (std::max(shape.height.stride, shape.width.stride) > PixelWalk::max_step) return std::nullopt;
  const ConvSide height(product, 0), width(product, 1);
  const PixelWalk walk{height.walk(), width.walk()};
  const bool fits =
      walk.is_within_limits() && std::max(height.last_offset(), width.last_offset()) <= PixelWalk::max_tap;
  return fits ? std::optional(walk) : std::nullopt;
}

}  // namespace samebit
