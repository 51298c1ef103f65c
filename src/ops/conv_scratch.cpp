#include "ops/conv_scratch.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "ops/conv_plan.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

/// Even the stride of an axis of extent 1 spans what lies within.
ConvExtents scratch_strides(const ConvProblem& problem, ConvTensor tensor) {
  const ConvLayout& layout = problem.layouts[tensor];
  const auto [images, channels, height, width] = extents_of(problem.shape, tensor);
  const std::int64_t row = width + (layout.joins_rows ? 0 : 1), plane = height * row;
  if (layout.order == ConvOrder::channels_last)
    return {(plane + (layout.joins_images ? 0 : 1)) * channels, 1, row * channels, channels};
  const std::int64_t step = layout.order == ConvOrder::neither && channels * plane > 1 ? 2 : 1;
  return {channels * plane * step, plane * step, row * step, step};
}

ScratchMatrix::Shape bias_shape(const ConvProblem& problem, DType dtype) {
  return {1, 1, problem.shape.filters, {dtype}};
}

int weight_copies(const Backend& backend, const ConvProblem& problem, ConvScratch::Weights weights) {
  if (weights == ConvScratch::Weights::warm || problem.direction == ConvDirection::grad_weight) return 1;
  // A processor that uses each weight this often hardly notices its first fetch, and the copies are slow to fill.
  constexpr std::int64_t many_uses = 256;
  if (backend.target() == nullptr && problem.shape.images * problem.shape.output_pixels() >= many_uses) return 1;
  return copies_to_stay_cold(backend, ConvScratch::shape_of(problem, ConvTensor::weight).bytes());
}

/// Half of the least normal value of the problem's narrowest type.
float tiny_for(const ConvProblem& problem) {
  const bool has_f16 =
      problem.arithmetic.operands == Format::f16 || std::ranges::any_of(all_conv_tensors, [&](ConvTensor tensor) {
        return problem.layouts[tensor].dtype == DType::f16;
      });
  return std::ldexp(1.0F, has_f16 ? -15 : -127);
}

float signed_share(std::uint32_t noise) { return 2 * share_of(noise) - 1; }

/// One input of `ConvScratch::fill_extreme`. A corner may hold millions of elements, so they come from small tables.
class ExtremeInput {
 public:
  ExtremeInput(const ConvProblem& problem, ConvTensor tensor)
      : problem_(problem),
        tensor_(tensor),
        is_first_(tensor == inputs_of(problem.direction)[0]),
        extents_(extents_of(problem.shape, tensor)) {
    const ConvShape& shape = problem.shape;
    const ByConvTensor<std::int64_t> lengths{shape.group_filters(), shape.images, shape.group_channels()};
    summed_length_ = lengths[result_of(problem.direction)];
    summed_axis_ = problem.direction == ConvDirection::forward ||
                           (problem.direction == ConvDirection::grad_input && tensor == ConvTensor::y)
                       ? 1
                       : 0;
    const DType dtype = problem.layouts[tensor].dtype;
    for (std::size_t i = 0; i < table_length; ++i) {
      const float share = signed_share(noise_at(static_cast<int>(tensor), 0, static_cast<std::int64_t>(i)));
      // Large enough for the errors to show in f16. Products of 16-bit values of like size would add up exactly.
      const float large = std::ldexp(share, is_first_ ? 5 - static_cast<int>(i % 12) : 5);
      large_.at(i) = encode(dtype, large);
      mirrored_.at(i) = encode(dtype, is_first_ ? large : -large);
      tiny_.at(i) = encode(dtype, share * tiny_for(problem));
    }
  }

  void write(const ConvView& view) const {
    ConvExtents at{};
    for (at[0] = 0; at[0] < extents_[0]; ++at[0]) {
      for (at[1] = 0; at[1] < extents_[1]; ++at[1]) write_plane(view, at);
    }
  }

 private:
  static constexpr std::size_t table_length = 1024;
  using Table = std::array<std::uint32_t, table_length>;

  /// The top rows of a plane that are tiny. Subnormals slow some processors a hundredfold, so they are few.
  [[nodiscard]] std::int64_t tiny_rows(const ConvExtents& at) const {
    const int axis = 1 - summed_axis_;
    if (extents_.at(axis) == 1 || at.at(axis) != (is_first_ ? 0 : extents_.at(axis) - 1)) return 0;
    const bool is_image = axis == 0 && tensor_ != ConvTensor::weight;
    return is_image ? problem_.shape.height.reach() + 1 : extents_[2];
  }

  void write_plane(const ConvView& view, const ConvExtents& corner) const {
    const std::int64_t half = std::max<std::int64_t>(summed_length_ / 2, 1);
    const std::int64_t part = corner.at(summed_axis_) % summed_length_ / half, tiny_end = tiny_rows(corner);
    ConvExtents source = corner;
    source.at(summed_axis_) -= part * half;
    std::uint32_t noise = noise_at(static_cast<int>(tensor_), source[0], source[1]);
    for (ConvExtents at = corner; at[2] < extents_[2]; ++at[2]) {
      const bool is_tiny = at[2]<tiny_end, is_zero = part>(is_tiny ? 0 : 1);
      const Table& table = is_tiny ? tiny_ : (part == 0 ? large_ : mirrored_);
      for (at[3] = 0; at[3] < extents_[3]; ++at[3]) {
        noise = noise * 1664525U + 1013904223U;
        const std::uint32_t bits = is_zero ? 0 : table[(noise >> 20U) % table_length];
        if (view.dtype == DType::f32) {
          static_cast<std::uint32_t*>(view.data)[view.offset(at)] = bits;
        } else {
          static_cast<std::uint16_t*>(view.data)[view.offset(at)] = static_cast<std::uint16_t>(bits);
        }
      }
    }
  }

  const ConvProblem& problem_;
  ConvTensor tensor_;
  bool is_first_;
  ConvExtents extents_;
  int summed_axis_ = 0;             ///< Of the first two, the one that sums run along.
  std::int64_t summed_length_ = 0;  ///< How far one sum runs along it.
  Table large_{}, mirrored_{}, tiny_{};
};

}  // namespace

ScratchMatrix::Shape ConvScratch::shape_of(const ConvProblem& problem, ConvTensor tensor) {
  const ConvLayout& layout = problem.layouts[tensor];
  return {1,
          extents_of(problem.shape, tensor)[0],
          scratch_strides(problem, tensor)[0],
          {layout.dtype, Contiguous::along_row, layout.vector_bytes, layout.on_host}};
}

double ConvScratch::bytes_for(const Backend& backend, const ConvProblem& problem, Weights weights) {
  return shape_of(problem, ConvTensor::x).allocated_bytes() + shape_of(problem, ConvTensor::y).allocated_bytes() +
         shape_of(problem, ConvTensor::weight).allocated_bytes(weight_copies(backend, problem, weights)) +
         (problem.bias ? bias_shape(problem, *problem.bias).allocated_bytes() : 0);
}

ConvScratch::ConvScratch(Backend& backend, const ConvProblem& problem, std::size_t workspace_bytes, Weights weights)
    : backend_(backend),
      problem_(problem),
      weight_copies_(weight_copies(backend, problem, weights)),
      tensors_{{backend, shape_of(problem, ConvTensor::x)},
               {backend, shape_of(problem, ConvTensor::weight), weight_copies_},
               {backend, shape_of(problem, ConvTensor::y)}},
      workspace_(backend, workspace_bytes),
      call_{.direction = problem.direction, .shape = problem.shape, .arithmetic = problem.arithmetic} {
  for (const ConvTensor tensor : all_conv_tensors) {
    call_.tensors[tensor] = conv_view({tensors_[tensor].view().data, problem.layouts[tensor].dtype,
                                       extents_of(problem.shape, tensor), scratch_strides(problem, tensor)});
  }
  if (problem.bias)
    call_.bias = ConvView{bias_.emplace(backend, bias_shape(problem, *problem.bias)).view().data, *problem.bias, {1}};
}

std::span<std::byte> ConvScratch::rows(ConvTensor tensor, std::int64_t first, std::int64_t count) const {
  const MatrixView view = tensors_[tensor].view();
  const std::size_t row_bytes = view.row_stride * size_of(view.dtype);
  return {static_cast<std::byte*>(view.data) + first * row_bytes, count * row_bytes};
}

std::span<std::byte> ConvScratch::rows(ConvTensor tensor) const {
  return rows(tensor, 0, extents_of(problem_.shape, tensor)[0]);
}

std::span<std::byte> ConvScratch::bias() const {
  if (!call_.bias) return {};
  return {static_cast<std::byte*>(call_.bias->data),
          static_cast<std::size_t>(problem_.shape.filters * size_of(call_.bias->dtype))};
}

bool ConvScratch::randomise(const Deadline& deadline) {
  const auto [first, second] = inputs_of(problem_.direction);
  return tensors_[first].randomise(1, deadline) && tensors_[second].randomise(2, deadline) &&
         (!bias_ || bias_->randomise(3, deadline));
}

void ConvScratch::fill_extreme() {
  const IeeeEnvironment environment;
  for (const ConvTensor tensor : inputs_of(problem_.direction)) {
    const std::span<std::byte> memory = tensors_[tensor].memory();
    std::vector<std::byte> contents(memory.size(), poison);
    ConvView view = call_.tensors[tensor];
    view.data = &contents[rows(tensor).data() - memory.data()];
    ExtremeInput(problem_, tensor).write(view);
    backend_.upload(memory.data(), contents.data(), contents.size());
  }
  if (!bias_) return;
  bias_->assign([tiny = tiny_for(problem_)](std::int64_t row, std::int64_t col) {
    return tiny * signed_share(noise_at(all_conv_tensors.size(), row, col));
  });
}

void ConvScratch::run(const ConvKernel& kernel) {
  const std::span<std::byte> result = tensors_[result_of(problem_.direction)].memory();
  backend_.fill(result.data(), poison, result.size());
  workspace_.poison_all();
  kernel(call_, workspace_.data(), backend_.own_stream());
  backend_.synchronize(backend_.own_stream());
}

Stopwatch ConvScratch::stopwatch(ConvKernel kernel, int launches) {
  return backend_.stopwatch([this, kernel = std::move(kernel), launches](Stream stream) {
    ConvCall call = call_;
    for (int launch = 0; launch < launches; ++launch) {
      next_copy_ = (next_copy_ + 1) % weight_copies_;
      call.tensors.weight.data = tensors_.weight.view(next_copy_).data;
      kernel(call, workspace_.data(), stream);
    }
  });
}

}  // namespace samebit
