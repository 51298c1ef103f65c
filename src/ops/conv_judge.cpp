#include "ops/conv_judge.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/host_tensor.hpp"
#include "ops/conv_plan.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

std::int64_t count_of(const ConvExtents& extents) { return extents[0] * extents[1] * extents[2] * extents[3]; }

bool is_copied_by_image(ConvDirection direction, ConvTensor tensor) {
  return direction != ConvDirection::grad_weight && tensor != ConvTensor::weight;
}

}  // namespace

double ConvJudge::host_bytes(const ConvProblem& problem) {
  double bytes = OutputJudge::host_bytes(ConvScratch::shape_of(problem, result_of(problem.direction)));
  for (const ConvTensor tensor : inputs_of(problem.direction)) {
    bytes +=
        ConvScratch::shape_of(is_copied_by_image(problem.direction, tensor) ? with_images(problem, 1) : problem, tensor)
            .bytes();
  }
  return bytes;
}

ConvJudge::ConvJudge(ConvScratch& scratch, std::int64_t reference_products)
    : OutputJudge(scratch.backend(), scratch[result_of(scratch.call().direction)],
                  count_of(extents_of(scratch.call().shape, result_of(scratch.call().direction)))),
      scratch_(scratch),
      result_(result_of(scratch.call().direction)),
      extents_(extents_of(scratch.call().shape, result_)),
      on_host_(scratch.call()) {
  const std::int64_t outputs = count_of(extents_), cols = outputs / extents_[0];
  const auto products = static_cast<std::int64_t>(on_host_.shape.flops() / 2 / static_cast<double>(outputs));
  // Setting up costs as much as a few products.
  const std::int64_t samples = reference_products / (padded_conv_k(products, on_host_.arithmetic.k_pieces) + 16);
  rows_ = spread(extents_[0], std::max(std::min<std::int64_t>(samples / 8, 3), samples / cols));
  cols_ = spread(cols, samples / std::ssize(rows_));
}

std::optional<Fault> ConvJudge::fault(const std::string& schedule, const ConvKernel& kernel,
                                      std::size_t workspace_bytes) {
  scratch_.run(kernel);
  if (!scratch_.workspace_guards_hold(workspace_bytes)) return Fault{schedule, "it wrote memory outside its workspace"};
  return output_fault(schedule);
}

std::int64_t ConvJudge::index_of(const ConvExtents& at) const {
  return scratch_[result_].index_of(0, 0, 0) + scratch_.call().tensors[result_].offset(at);
}

std::string ConvJudge::place_of(const ConvExtents& at) const {
  return fmt::format("{}{}", name_of(on_host_.direction, result_), shape_text(at));
}

std::uint32_t ConvJudge::reference_at(const ConvExtents& at) {
  for (const ConvTensor tensor : inputs_of(on_host_.direction)) {
    const bool by_image = is_copied_by_image(on_host_.direction, tensor);
    if (by_image ? at[0] == copied_image_ : !copies_[tensor].empty()) continue;
    copies_[tensor] = download(scratch_.backend(), by_image ? scratch_.rows(tensor, at[0]) : scratch_.rows(tensor));
    on_host_.tensors[tensor].data = copies_[tensor].data();
    if (by_image) on_host_.tensors[tensor].strides[0] = 0;
  }
  copied_image_ = at[0];
  if (on_host_.bias && bias_copy_.empty()) {
    bias_copy_ = download(scratch_.backend(), scratch_.bias());
    on_host_.bias->data = bias_copy_.data();
  }
  return reference_element(on_host_, at);
}

std::optional<std::string> ConvJudge::sampled_fault() {
  for (const std::int64_t row : rows_) {
    for (const std::int64_t col : cols_) {
      const ConvExtents at{row, col / extents_[3] / extents_[2], col / extents_[3] % extents_[2], col % extents_[3]};
      const std::uint32_t found = element_bits(baseline().data(), on_host_.tensors[result_].dtype, index_of(at));
      if (const std::uint32_t bits = reference_at(at); bits != found)
        return Expected{place_of(at), bits}.against(found);
    }
  }
  return std::nullopt;
}

std::optional<OutputJudge::Expected> ConvJudge::expected_at(std::int64_t index) {
  const ConvExtents& strides = scratch_.call().tensors[result_].strides;
  std::array axes{0, 1, 2, 3};
  std::ranges::sort(axes, std::greater(), [&](int axis) { return strides.at(axis); });
  ConvExtents at{};
  for (const int axis : axes) {
    if (strides.at(axis) == 0) continue;
    at.at(axis) = std::clamp<std::int64_t>((index - index_of(at)) / strides.at(axis), 0, extents_.at(axis) - 1);
  }
  if (index_of(at) != index) return std::nullopt;
  return Expected{place_of(at), reference_at(at)};
}

}  // namespace samebit
