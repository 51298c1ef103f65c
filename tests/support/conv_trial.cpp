#include "support/conv_trial.hpp"

#include <fmt/format.h>

#include <cstring>

#include "ops/arithmetic.hpp"
#include "ops/context.hpp"

namespace samebit::test {
namespace {

constexpr std::size_t guard_bytes = 4096;
constexpr ConvTensor x = ConvTensor::x, weight = ConvTensor::weight, y = ConvTensor::y;

// By the target, not the device: a device that fails a probe must fail the test, and a first call must stay the first.
Arithmetic arithmetic_of(const Device& device, const ConvCase& spec) {
  const auto dtype = [&](int input) { return spec.placements[spec.inputs().at(input)].stored.dtype; };
  const ArithmeticRequest request{dtype(0), dtype(1), spec.contract, spec.compute,
                                  spec.k_pieces != 0 ? spec.k_pieces : default_k_pieces(spec.direction, spec.shape)};
  Context& context = context_of(device);
  if (const Target* target = context.backend().target()) return resolve_arithmetic(*target, request);
  return resolve_arithmetic(context, request);
}

GuardedTensor poisoned(const ConvPlacement& placement, ConvExtents extents) {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) extents[axis] += placement.margin[axis];
  const auto [images, channels, height, width] = extents;
  if (placement.channels_last) return {placement.stored, {images, height}, width, channels, guard_bytes};
  return {placement.stored, {images, channels}, height, width, guard_bytes};
}

ConvView view_of(const Tensor& tensor) {
  const Tensor::Dims strides = tensor.strides();
  return {tensor.data(), tensor.dtype(), {strides[0], strides[1], strides[2], strides[3]}};
}

/// Visits each element's address, the last axis fastest.
template <class Visit>
void for_each_element(const Tensor& tensor, const Visit& visit) {
  const ConvView view = view_of(tensor);
  const Tensor::Dims shape = tensor.shape();
  for (std::int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
    for (std::int64_t pixel = 0; pixel < shape[2] * shape[3]; ++pixel) {
      const ConvExtents at{plane / shape[1], plane % shape[1], pixel / shape[3], pixel % shape[3]};
      visit(static_cast<std::byte*>(view.data) + view.offset(at) * size_of(view.dtype));
    }
  }
}

std::int64_t summands_of(const ConvCase& spec) {
  const ConvShape& shape = spec.shape;
  if (spec.direction == ConvDirection::grad_weight) return shape.images * shape.output_pixels();
  return shape.taps() * (spec.direction == ConvDirection::forward ? shape.group_channels() : shape.group_filters());
}

void fill_input(ConvTrial& trial, ConvTensor input) {
  const ConvCase& spec = trial.spec;
  bool half_range = spec.compute == Compute::f16;
  for (const ConvTensor each : spec.inputs()) half_range |= trial.stored(each).dtype() == DType::f16;
  const Tensor to = trial.at(input, trial.stored(input).bytes().data());
  GuardedTensor dense({to.dtype()}, {to.shape()[0], to.shape()[1]}, to.shape()[2], to.shape()[3], 0);
  fill(dense, {spec.values, half_range, input == spec.inputs()[0], summands_of(spec), static_cast<unsigned>(input)});
  if (spec.alter) spec.alter(input, dense);
  const std::byte* from = dense.bytes().data();
  for_each_element(to, [&, size = size_of(to.dtype())](std::byte* element) {
    std::memcpy(element, from, size);
    from += size;
  });
}

Buffer copy_in(Backend& memory, std::span<const std::byte> bytes) {
  Buffer buffer = memory.allocate(bytes.size());
  memory.upload(buffer.get(), bytes.data(), bytes.size());
  return buffer;
}

std::string text_of(const ConvAxis& axis) {
  return fmt::format("{} k{} s{} p{} d{}", axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation);
}

}  // namespace

ConvCase ConvCase::as(DType dtype, bool channels_last) const {
  ConvCase result = *this;
  for (const ConvTensor tensor : all_conv_tensors) result.placements[tensor] = {channels_last, {dtype}};
  return result;
}

std::array<ConvTensor, 2> ConvCase::inputs() const {
  return {direction == ConvDirection::grad_input ? y : x, direction == ConvDirection::grad_weight ? y : weight};
}

ConvTrial::ConvTrial(const Device& on, ConvCase from)
    : device(on), spec(std::move(from)), arithmetic(arithmetic_of(device, spec)) {
  for (const ConvTensor tensor : all_conv_tensors)
    tensors.push_back(poisoned(spec.placements[tensor], extents_of(spec.shape, tensor)));
  for (const ConvTensor input : spec.inputs()) fill_input(*this, input);
  if (!spec.bias) return;
  // A bias of the size of a tiny operand would hide the sum.
  fill(bias.emplace(*spec.bias, Extents{}, 1, spec.shape.filters, guard_bytes),
       {.values = spec.values == Values::tiny ? Values::subnormal : spec.values,
        .half_range = spec.bias->dtype == DType::f16,
        .left = true,
        .seed = 3});
}

void ConvTrial::compute_expected() { reference_conv(call()); }

Tensor ConvTrial::at(ConvTensor tensor, const std::byte* base) const {
  const ConvView whole = view_of(stored(tensor).at(base));
  ConvExtents strides = whole.strides;
  if (spec.placements[tensor].channels_last) strides = {strides[0], strides[3], strides[1], strides[2]};
  return {whole.data, whole.dtype, extents_of(spec.shape, tensor), strides};
}

std::vector<std::uint32_t> ConvTrial::result_in(std::span<const std::byte> bytes) const {
  const Tensor result = at(result_of(spec.direction), bytes.data());
  std::vector<std::uint32_t> bits;
  for_each_element(result,
                   [&](const std::byte* from) { std::memcpy(&bits.emplace_back(), from, size_of(result.dtype())); });
  return bits;
}

ConvCall ConvTrial::call() const {
  ConvCall call{.direction = spec.direction, .shape = spec.shape, .arithmetic = arithmetic};
  for (const ConvTensor tensor : all_conv_tensors)
    call.tensors[tensor] = view_of(at(tensor, stored(tensor).bytes().data()));
  if (bias && spec.direction == ConvDirection::forward)
    call.bias = ConvView{bias->on_host().data(), bias->dtype(), {spec.bias->step}};
  return call;
}

std::string ConvTrial::text() const {
  const ConvShape& shape = spec.shape;
  const auto placed = [&](ConvTensor tensor) {
    return (spec.placements[tensor].channels_last ? "nhwc:" : "nchw:") + stored(tensor).text();
  };
  return fmt::format(
      "{} n={} c={} o={} groups={} height=({}) width=({}), {} in {}, k_pieces={}{}, x={} w={} y={}{} ({})",
      name_of(spec.direction), shape.images, shape.channels, shape.filters, shape.groups, text_of(shape.height),
      text_of(shape.width), name_of(arithmetic.contract), name_of(arithmetic.operands), arithmetic.k_pieces,
      spec.workspace ? "" : " without a workspace", placed(x), placed(weight), placed(y),
      bias ? " bias=" + bias->text() : "", name_of(spec.values));
}

PlacedConv::PlacedConv(const ConvTrial& trial, Backend& memory, const std::string& schedule)
    : trial_(trial), memory_(memory) {
  const ConvCase& spec = trial.spec;
  const ConvAxis &height = spec.shape.height, &width = spec.shape.width;
  options_ = {.stride = {height.stride, width.stride},
              .padding = {height.padding, width.padding},
              .dilation = {height.dilation, width.dilation},
              .groups = spec.shape.groups,
              .contract = spec.contract,
              .compute = spec.compute,
              .k_pieces = spec.k_pieces,
              .schedule = schedule,
              .stream = memory.own_stream()};
  for (const ConvTensor tensor : all_conv_tensors) buffers_[tensor] = copy_in(memory, trial.stored(tensor).bytes());
  reset_output();
  if (trial.bias) {
    bias_ = copy_in(memory, trial.bias->bytes());
    options_.bias =
        Tensor(trial.bias->at(bias_.get()).data(), spec.bias->dtype, {spec.shape.filters}, {spec.bias->step});
  }
  if (!spec.workspace) return;
  const std::size_t bytes = conv2d_workspace_bytes(trial.device, spec.direction, at(x), at(weight), at(y), options_);
  if (bytes == 0) return;
  workspace_ = copy_in(memory, std::vector(bytes + guard_bytes, poison));
  options_.workspace = {workspace_.get(), bytes};
}

void PlacedConv::run() const {
  const ConvDirection direction = trial_.spec.direction;
  if (direction == ConvDirection::forward) conv2d(trial_.device, at(x), at(weight), at(y), options_);
  if (direction == ConvDirection::grad_input) conv2d_grad_input(trial_.device, at(y), at(weight), at(x), options_);
  if (direction == ConvDirection::grad_weight) conv2d_grad_weight(trial_.device, at(x), at(y), at(weight), options_);
}

void PlacedConv::reset_output() {
  const ConvTensor result = result_of(trial_.spec.direction);
  const std::vector bytes(trial_.stored(result).bytes().size(), poison);
  memory_.upload(buffers_[result].get(), bytes.data(), bytes.size());
}

std::vector<std::string> PlacedConv::schedules() const {
  return conv2d_schedules(trial_.device, trial_.spec.direction, at(x), at(weight), at(y), options_);
}

std::vector<std::byte> PlacedConv::fetch(ConvTensor tensor) const {
  std::vector<std::byte> bytes(trial_.stored(tensor).bytes().size());
  memory_.synchronize(options_.stream);
  memory_.download(bytes.data(), buffers_[tensor].get(), bytes.size());
  return bytes;
}

std::string PlacedConv::difference() const {
  for (const ConvTensor tensor : all_conv_tensors) {
    const std::string found = trial_.stored(tensor).difference(fetch(tensor));
    if (!found.empty()) return tensor == result_of(trial_.spec.direction) ? found : "an input changed: " + found;
  }
  if (!workspace_) return {};
  std::vector<std::byte> guard(guard_bytes);
  memory_.download(guard.data(), workspace_.get() + options_.workspace.size(), guard_bytes);
  return guard == std::vector(guard_bytes, poison) ? "" : "memory past the workspace was written";
}

}  // namespace samebit::test
