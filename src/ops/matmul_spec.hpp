#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/compiler.hpp"
#include "contract/matmul.hpp"
#include "samebit/matmul.hpp"

namespace samebit {

class Context;
class MatmulPlan;

/// A matmul on dense, aligned tensors, with no data: what the command line and the benchmarks ask about.
struct MatmulSpec {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;  ///< Each member of a batch has its own a and b.
  DType a = DType::f32, b = DType::f32, out = DType::f32;
  bool trans_a = false;  ///< a is stored as [K, M].
  bool trans_b = false;  ///< b is stored as [N, K], as a linear layer's weights are.
  std::optional<DType> bias, c;
  std::string contract;  ///< Empty is the default for the types.
  Compute compute = Compute::as_stored;
  int k_pieces = 1;
  std::optional<WeightFormat> weights;  ///< b is packed, and the batch shares it. `b` and `trans_b` then mean nothing.
  bool int_dot = false;
  std::optional<DType> norm;  ///< Of a leading RMSNorm's weight.
  bool constant_weights = false;

  bool operator==(const MatmulSpec&) const = default;
};

/// The problem that `matmul` would see, its arithmetic resolved. Throws what `matmul` would, and on an empty output.
MatmulProblem problem_of(Context& context, const MatmulSpec& spec);
MatmulProblem problem_of(const Target& target, const MatmulSpec& spec);

/// The call itself, with null addresses. Of `scalars` it takes alpha, beta and eps.
MatmulPlan plan_of(const Target& target, const MatmulSpec& spec, const MatmulOptions& scalars);

/// Builds and verifies a schedule with no device, for `emit_source` or `print_ir`. An empty name is the default.
Verified compile_schedule(const Target& target, const MatmulSpec& spec, std::string_view schedule = {});

}  // namespace samebit
