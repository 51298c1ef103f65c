// The C entry points through which conv.py runs samebit's convolutions on PyTorch's memory.
#include "contract/conv.hpp"

#include <fmt/format.h>

#include "io/trace_reader.hpp"
#include "peer.hpp"
#include "view.hpp"

namespace samebit::bench {
namespace {

// conv.py declares the same fields.
struct Call {
  View x, weight, y;
  const char *device, *schedule;
  std::byte* workspace;
  std::int64_t workspace_bytes, direction, stride, padding, k_pieces;
};

/// A process uses one device.
const Device& device_of(const Call& call) {
  static const Device device(call.device);
  return device;
}

template <class Function>
const char* with_arguments(const Call& call, Stream stream, const Function& function) {
  return text_of([&] {
    const ConvOptions options{.stride = {call.stride, call.stride},
                              .padding = {call.padding, call.padding},
                              .k_pieces = static_cast<int>(call.k_pieces),
                              .schedule = call.schedule,
                              .stream = stream,
                              .workspace = {call.workspace, static_cast<std::size_t>(call.workspace_bytes)}};
    return function(device_of(call), static_cast<ConvDirection>(call.direction), tensor_of(call.x),
                    tensor_of(call.weight), tensor_of(call.y), options);
  });
}

std::string convolve(const Device& device, ConvDirection direction, const Tensor& x, const Tensor& weight,
                     const Tensor& y, const ConvOptions& options) {
  if (direction == ConvDirection::forward) conv2d(device, x, weight, y, options);
  if (direction == ConvDirection::grad_input) conv2d_grad_input(device, y, weight, x, options);
  if (direction == ConvDirection::grad_weight) conv2d_grad_weight(device, x, y, weight, options);
  return {};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* launch(const Call* call, Stream stream) { return with_arguments(*call, stream, convolve); }

/// Launches, and reads the schedule's name from a trace. No other thread may launch meanwhile.
const char* launched_schedule(const Call* call, Stream stream, const char* trace) {
  return with_arguments(*call, stream, [&](const auto&... arguments) {
    Recorder recorder(trace, {TraceLevel::routes});
    convolve(arguments...);
    recorder.finish();
    return TraceReader(map_file(trace)).next().value().routes.at(0).schedule->name;
  });
}

const char* schedules(const Call* call) {
  return with_arguments(*call, nullptr, [](const auto&... arguments) {
    return fmt::format("{}", fmt::join(conv2d_schedules(arguments...), " "));
  });
}

const char* default_pieces(const Call* call) {
  return text_of([&] {
    const auto axis = [&](int index) {
      return ConvAxis{call->x.shape[index], call->weight.shape[index], call->stride, call->padding};
    };
    const ConvShape shape{call->x.shape[0], call->x.shape[1], call->y.shape[1], 1, axis(2), axis(3)};
    return std::to_string(default_k_pieces(static_cast<ConvDirection>(call->direction), shape));
  });
}

/// The winner, and after a space why the search is unfinished. It goes to a store of its own, so that other calls still
/// run the default.
const char* tune(const Call* call, const char* store, double seconds) {
  return with_arguments(*call, nullptr, [&](const Device& device, const auto&... arguments) {
    const TunedConv tuned =
        tune_conv2d(Device(device.name(), {.store = store}), arguments..., tune_options(Effort::high, seconds));
    return tuned.winner + " " + tuned.cut_short;
  });
}
}
#pragma GCC visibility pop

}  // namespace samebit::bench
