#include <algorithm>

#include "backends/cpu/cpu_backend.hpp"
#include "base/error.hpp"
#include "cli/conv_problem.hpp"
#include "cli/run_tools.hpp"
#include "device/elements.hpp"
#include "ops/context.hpp"
#include "ops/conv.hpp"

namespace samebit::cli {
namespace {

/// The same tensor as [N, H, W, C].
HostTensor with_channels_last(const HostTensor& input) {
  const Tensor view = input.view();
  const auto moved = [](Tensor::Dims dims) { return Shape{dims[0], dims[2], dims[3], dims[1]}; };
  const Shape shape = moved(view.shape());
  return {input.dtype, shape,
          own_bytes({}, read_elements(*open_cpu(), {view.data(), input.dtype, shape, moved(view.strides())}))};
}

class ConvRun final : public Run {
 public:
  ConvRun(const Options& options, const Settings& pairs, const Settings& sources, const Names& names)
      : settings_(pairs, options.contract),
        direction_(settings_.direction),
        inputs_(load_inputs(options, sources, names)) {
    settings_.options.schedule = options.schedule;
    for (const ConvTensor tensor : inputs_of(direction_)) {
      check_conv_tensor(direction_, tensor, input(tensor).view());
      std::ranges::copy(input(tensor).shape, extents_[tensor].begin());
    }
    if (direction_ == ConvDirection::grad_input) extents_.x = extents_of_x(pairs);
    if (direction_ == ConvDirection::grad_weight) extents_.weight = extents_of_weight(pairs);
    const ConvShape shape = conv_shape(direction_, extents_.x, extents_.weight, settings_.options);
    if (direction_ == ConvDirection::forward) extents_.y = extents_of(shape, ConvTensor::y);
  }

  [[nodiscard]] DType out_dtype() const override {
    const auto [first, second] = inputs_of(direction_);
    return settings_.product.output_type(input(first).dtype, input(second).dtype);
  }

  [[nodiscard]] Result on(const Device& device) const override {
    Context& context = context_of(device);
    DeviceMemory memory(context.backend(), name_of(direction_));
    const auto placed = [&](ConvTensor tensor) {
      const ConvExtents& extents = extents_[tensor];
      const Tensor dense =
          tensor == result_of(direction_)
              ? memory.output(out_dtype(), {extents.begin(), extents.end()})
              : memory.upload(settings_.is_channels_last ? with_channels_last(input(tensor)) : input(tensor));
      return settings_.tensor(dense.data(), dense.dtype(), extents);
    };
    const Tensor x = placed(ConvTensor::x), weight = placed(ConvTensor::weight), y = placed(ConvTensor::y);

    ConvOptions options = settings_.options;
    options.stream = context.backend().own_stream();
    if (inputs_.contains("bias")) options.bias = memory.upload(inputs_.at("bias"));
    if (const std::size_t bytes = conv2d_workspace_bytes(device, direction_, x, weight, y, options); bytes > 0)
      options.workspace = {memory.allocate(bytes), bytes};
    const ConvArguments arguments{direction_, x, weight, y, options};
    convolve(context, arguments);
    return {{{"out", memory.download(arguments[result_of(direction_)])}},
            resolve_arithmetic(context, conv_request(plan_conv(arguments), options))};
  }

 private:
  [[nodiscard]] const HostTensor& input(ConvTensor tensor) const {
    return inputs_.at(std::string(name_of(direction_, tensor)));
  }

  /// Whether a size that was set gives grad_y's is for the op to say.
  [[nodiscard]] ConvExtents extents_of_x(const Settings& pairs) const {
    const ConvOptions& options = settings_.options;
    const auto least = [&](int axis) {
      const std::int64_t reach = (extents_.weight.at(2 + axis) - 1) * options.dilation.at(axis);
      const std::int64_t padded = (extents_.y.at(2 + axis) - 1) * options.stride.at(axis) + reach + 1;
      return std::max<std::int64_t>(padded - 2 * options.padding.at(axis), 1);
    };
    const AxisPair size = pairs.pair("size", 1, max_conv_extent).value_or(AxisPair{least(0), least(1)});
    return {extents_.y[0], extents_.weight[1] * options.groups, size[0], size[1]};
  }

  [[nodiscard]] ConvExtents extents_of_weight(const Settings& pairs) const {
    const std::optional<AxisPair> given = pairs.pair("kernel", 1, max_conv_window);
    const AxisPair kernel = given ? *given : AxisPair{only_kernel(0), only_kernel(1)};
    return {extents_.y[1], extents_.x[1] / settings_.options.groups, kernel[0], kernel[1]};
  }

  /// Throws unless exactly one length of kernel leads from x to grad_y along the axis.
  [[nodiscard]] std::int64_t only_kernel(int axis) const {
    const ConvOptions& options = settings_.options;
    const std::int64_t stride = options.stride.at(axis), dilation = options.dilation.at(axis);
    const std::int64_t most_reach =
        extents_.x.at(2 + axis) + 2 * options.padding.at(axis) - 1 - (extents_.y.at(2 + axis) - 1) * stride;
    const std::int64_t most = most_reach < 0 ? 0 : most_reach / dilation + 1;
    const std::int64_t least = ceil_div(std::max<std::int64_t>(most_reach - stride + 1, 0), dilation) + 1;
    if (least == most) return most;
    const std::string given = fmt::format("{}: x is {} and grad_y is {}", name_of(direction_), shape_text(extents_.x),
                                          shape_text(extents_.y));
    if (least > most)
      fail(ErrorKind::bad_input, "{}, which no kernel gives at this stride, padding and dilation", given);
    fail(ErrorKind::bad_input, "{}, so the kernel's {} may be from {} to {}; add --set kernel=RxS", given,
         axis == 0 ? "height" : "width", least, most);
  }

  ConvSettings settings_;
  ConvDirection direction_;
  Inputs inputs_;
  ByConvTensor<ConvExtents> extents_;
};

}  // namespace

std::unique_ptr<Run> prepare_conv_run(const Options& options) {
  const ConvDirection direction = find_conv_direction(options.subject).value_or(ConvDirection::forward);
  Names keys{"stride", "padding", "dilation", "groups", "layout", "out_dtype", "compute", "k_pieces"};
  if (direction != ConvDirection::forward)
    keys.emplace_back(direction == ConvDirection::grad_input ? "size" : "kernel");
  const Settings pairs = settings_of(options, keys);
  const auto [first, second] = inputs_of(direction);
  Names names{name_of(direction, first), name_of(direction, second)};
  const Settings sources = sources_of(options, names, direction == ConvDirection::forward ? Names{"bias"} : Names{});
  names.emplace_back("bias");
  return std::make_unique<ConvRun>(options, pairs, sources, names);
}

}  // namespace samebit::cli
