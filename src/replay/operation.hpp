#pragma once

#include <optional>
#include <string_view>

#include "io/trace.hpp"
#include "samebit/device.hpp"

namespace samebit {

/// All that replay knows of an op. Its calls reach a trace through `launch_call`.
struct Operation {
  /// Computes the call, whose tensors have been replaced by dense ones in the device's memory.
  void (*run)(Context& context, const TracedCall& call, Stream stream);
  /// The tensor's axis along which the rows lie: each row of the outputs depends on that row of an input alone. None
  /// for an input that every row needs whole.
  std::optional<int> (*row_axis)(const TracedCall& call, const TracedTensor& tensor);
};

/// Throws if this release has no such op.
const Operation& find_operation(std::string_view name);

}  // namespace samebit
