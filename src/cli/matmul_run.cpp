#include <algorithm>

#include "cli/matmul_problem.hpp"
#include "cli/run_tools.hpp"
#include "ops/arithmetic.hpp"
#include "ops/context.hpp"
#include "ops/matmul_arguments.hpp"

namespace samebit::cli {
namespace {

/// The shape to allocate. Whether the operands fit each other is for `matmul` to say.
Shape product_shape(const Tensor& a, const Tensor& b) {
  Shape shape{broadcast_extent(a, 1), broadcast_extent(b, 0)};
  for (int from_last = 2; from_last < std::max(a.rank(), b.rank()); ++from_last) {
    const std::int64_t in_a = broadcast_extent(a, from_last);
    shape.insert(shape.begin(), in_a == 1 ? broadcast_extent(b, from_last) : in_a);
  }
  return shape;
}

class MatmulRun final : public Run {
 public:
  MatmulRun(const Options& options, const Settings& pairs) : settings_(pairs, options.contract) {
    // Accumulating into a file that holds only c is the one way to replace an input on purpose.
    inputs_ = load_inputs(options, sources_of(options, {"a", "b"}, {"bias", "c"}), {"a", "b", "bias", "c"}, "c");
    settings_.options.schedule = options.schedule;
    if (inputs_.contains("c") && !pairs.text("beta")) settings_.options.beta = 1;
  }

  [[nodiscard]] DType out_dtype() const override {
    return settings_.output_type(inputs_.at("a").dtype, inputs_.at("b").dtype);
  }

  [[nodiscard]] Result on(const Device& device) const override {
    Context& context = context_of(device);
    DeviceMemory memory(context.backend(), "matmul");
    const auto operand = [&](const char* name, bool transposed) {
      const Tensor tensor = memory.upload(inputs_.at(name));
      return transposed ? tensor.transposed() : tensor;
    };
    const Tensor a = operand("a", settings_.trans_a);
    const Tensor b = operand("b", settings_.trans_b);
    const Tensor out = memory.output(out_dtype(), product_shape(a, b));

    MatmulOptions options = settings_.options;
    options.stream = context.backend().own_stream();
    if (inputs_.contains("bias")) options.bias = memory.upload(inputs_.at("bias"));
    if (inputs_.contains("c")) options.c = memory.upload(inputs_.at("c"));
    if (const std::size_t workspace = matmul_workspace_bytes(device, a, b, out, options); workspace > 0) {
      options.workspace = {memory.allocate(workspace), workspace};
    }
    matmul(device, a, b, out, options);
    return {{{"out", memory.download(out)}},
            resolve_arithmetic(context, {a.dtype(), b.dtype(), options.contract, options.compute, options.k_pieces})};
  }

 private:
  MatmulSettings settings_;
  Inputs inputs_;
};

}  // namespace

std::unique_ptr<Run> prepare_matmul_run(const Options& options) {
  return std::make_unique<MatmulRun>(
      options, settings_of(options, {"trans_a", "trans_b", "alpha", "beta", "out_dtype", "compute", "k_pieces"}));
}

}  // namespace samebit::cli
