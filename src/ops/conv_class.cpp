#include "ops/conv_class.hpp"

#include <fmt/core.h>

#include "ops/class_text.hpp"

namespace samebit {
namespace {

/// `bf16/channels_last/16`, then what lies apart that a dense tensor joins.
std::string conv_layout_text(const ConvLayout& layout) {
  static constexpr std::array<std::string_view, 3> orders{"channels_last", "channels_first", "strided"};
  const bool parts_images = layout.order == ConvOrder::channels_last && !layout.joins_images;
  return fmt::format("{}/{}/{}{}{}", name_of(layout.dtype), orders.at(static_cast<std::size_t>(layout.order)),
                     layout.vector_bytes, !layout.joins_rows ? "/rows_apart" : (parts_images ? "/images_apart" : ""),
                     layout.on_host ? "/host" : "");
}

}  // namespace

std::string conv_tuning_class(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const Arithmetic& arithmetic = problem.arithmetic;
  const auto pair = [&](std::int64_t ConvAxis::*field) {
    return fmt::format("{}x{}", shape.height.*field, shape.width.*field);
  };
  return fmt::format(
      "{} n={} c={} o={} size={} kernel={} stride={} padding={} dilation={} groups={} x={} weight={} y={} bias={} "
      "contract={} operands={} k_pieces={}",
      name_of(problem.direction), bucket_text(shape.images), shape.channels, shape.filters, pair(&ConvAxis::input),
      pair(&ConvAxis::kernel), pair(&ConvAxis::stride), pair(&ConvAxis::padding), pair(&ConvAxis::dilation),
      shape.groups, conv_layout_text(problem.layouts.x), conv_layout_text(problem.layouts.weight),
      conv_layout_text(problem.layouts.y), problem.bias ? name_of(*problem.bias) : "none", name_of(arithmetic.contract),
      name_of(arithmetic.operands), arithmetic.k_pieces);
}

}  // namespace samebit
