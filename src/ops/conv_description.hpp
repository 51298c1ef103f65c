#pragma once

#include <optional>

#include "io/trace.hpp"
#include "ops/conv_plan.hpp"
#include "ops/matmul_description.hpp"

namespace samebit {

/// How traces and graph guards see a checked call.
CallDescription describe_conv(const ConvArguments& arguments, const ConvProblem& problem);

/// The inverse: arguments that give a traced call's bits on any device that has its contract.
struct TracedConv {
  /// Its tensors are the call's views.
  explicit TracedConv(const TracedCall& call);

  [[nodiscard]] ConvArguments arguments() const { return {direction, x, weight, y, options}; }

  ConvDirection direction;
  Tensor x, weight, y;
  TracedArithmetic arithmetic;
  ConvOptions options;
};

/// The result is `out`, as for every op.
std::string_view traced_name(ConvDirection direction, ConvTensor tensor);

/// The tensor's axis along which a replay may pick images, if any.
std::optional<int> traced_image_axis(const TracedCall& call, const TracedTensor& tensor);

}  // namespace samebit
