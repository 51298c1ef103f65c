#include "schedules/conv_design.hpp"

#include <fmt/core.h>

#include "schedules/conv.hpp"
#include "schedules/conv_side.hpp"

namespace samebit {
namespace {

/// A box has one corner and one tap, so it must not run on into other channels where that would count.
std::string refusal_of_box(const ConvProduct& product, ConvIndex first, ConvIndex second, int rows, int cols) {
  const ConvProblem& problem = product.problem;
  const ConvTensor tensor = product.tensor_over(first, second);
  const bool is_result = tensor == result_of(problem.direction), has_groups = problem.shape.groups > 1;
  if (problem.layouts[tensor].order != ConvOrder::channels_last) return "TMA needs channels-last tensors";
  if (tensor != ConvTensor::weight && !walk_through(product, tensor))
    return "TMA cannot walk with this stride, padding or dilation";
  if (is_result && tensor != ConvTensor::weight &&
      !(product.is_pixel_for_pixel(tensor) && problem.layouts[tensor].joins_images)) {
    return "a staged store needs evenly spaced pixels";
  }
  for (const ConvIndex index : {first, second}) {
    const int box = index == product.inner_index(tensor) ? cols : rows;
    const bool is_window = index == ConvIndex::window;
    const bool counts = is_window ? problem.shape.taps() > 1 || (has_groups && index == product.k)
                                  : index == ConvIndex::features && is_result && has_groups;
    if (counts && (is_window ? product.window_channels : product.features) % box != 0)
      return fmt::format("TMA needs a group's channels to be whole boxes of {}", box);
  }
  return "";
}

std::string refusal_of_boxes(const MatmulDesign& design, const ConvProduct& product) {
  if (product.problem.arithmetic.k_pieces > 1 && conv_piece_unit % design.config.k != 0)
    return fmt::format("with k_pieces, TMA needs a step that divides {}", conv_piece_unit);
  const ir::Region &a = design.a.region, &b = design.b.region;
  std::string why = refusal_of_box(product, product.m, product.k, a.rows, a.panel_cols());
  if (why.empty()) why = refusal_of_box(product, product.k, product.n, b.rows, b.panel_cols());
  if (why.empty() && design.config.staged && design.staging)
    why = refusal_of_box(product, product.m, product.n, design.tiling.instruction->m, design.staging->cols);
  return why;
}

}  // namespace

MatmulDesign conv_design(const ConvProduct& product, const MatmulConfig& config, const Target& target) {
  MatmulDesign design(product_of(product.problem), config, target);
  // An access keeps its row and column in the plane, unless a thread's accesses all have one pixel.
  const OperandRoute& sliding = product.tensor_over(product.m, product.k) == product.sliding ? design.a : design.b;
  if (!product.is_pixel_for_pixel(product.sliding) && product.inner_index(product.sliding) != product.n)
    design.own_registers += sliding.accesses;
  return design;
}

std::string refusal_of(const MatmulDesign& design, const ConvProduct& product) {
  if (design.config.early || design.config.once || design.config.parked)
    return "a convolution goes with no early start, hint or parking";
  const std::string why = refusal_of(design, product_of(product.problem), *design.target);
  return why.empty() && design.config.has_loader() ? refusal_of_boxes(design, product) : why;
}

}  // namespace samebit
