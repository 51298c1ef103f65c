#include <algorithm>

#include "cli/matmul_problem.hpp"
#include "cli/packed_run.hpp"
#include "contract/packed_blocks.hpp"
#include "ops/arithmetic.hpp"
#include "ops/context.hpp"
#include "ops/matmul_arguments.hpp"
#include "samebit/packed.hpp"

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
  MatmulRun(const Options& options, const Settings& pairs, const Settings& sources)
      : settings_(pairs, options.contract),
        // Accumulating into a file that holds only c is the one way to replace an input on purpose.
        inputs_(load_inputs(options, sources, {"a", "bias", "c", "norm_weight"}, "c")),
        b_(options, sources, "b") {
    settings_.options.schedule = options.schedule;
    if (inputs_.contains("c") && !pairs.text("beta")) settings_.options.beta = 1;
    if (pairs.text("eps") && !inputs_.contains("norm_weight")) {
      fail(ErrorKind::bad_input, "matmul: eps belongs to a leading RMSNorm; add --in norm_weight=FILE");
    }
    if (b_.blocks() && (!settings_.trans_b || b_.tensor().shape.size() != 2)) {
      fail(ErrorKind::bad_input, "matmul: b is {} {}; packed weights must be [N, K], and need --set trans_b=1",
           name_of(b_.blocks()->format), shape_text(b_.tensor().shape));
    }
  }

  [[nodiscard]] DType out_dtype() const override {
    const DType a = inputs_.at("a").dtype;
    return settings_.output_type(a, b_.blocks() ? a : b_.tensor().dtype);
  }

  [[nodiscard]] Result on(const Device& device) const override {
    Context& context = context_of(device);
    DeviceMemory memory(context.backend(), "matmul");
    const auto operand = [&](const HostTensor& input, bool transposed) {
      const Tensor tensor = memory.upload(input);
      return transposed ? tensor.transposed() : tensor;
    };
    const Tensor a = operand(inputs_.at("a"), settings_.trans_a);
    std::optional<PackedWeight> packed;
    const MatmulOperand b = b_.blocks() ? MatmulOperand(packed.emplace(device, *b_.blocks()))
                                        : MatmulOperand(operand(b_.tensor(), settings_.trans_b));
    const Tensor out = memory.output(out_dtype(), product_shape(a, RightOperand(b)));

    MatmulOptions options = settings_.options;
    options.stream = context.backend().own_stream();
    if (inputs_.contains("bias")) options.bias = memory.upload(inputs_.at("bias"));
    if (inputs_.contains("c")) options.c = memory.upload(inputs_.at("c"));
    if (inputs_.contains("norm_weight")) options.norm_weight = memory.upload(inputs_.at("norm_weight"));
    if (const std::size_t workspace = matmul_workspace_bytes(device, a, b, out, options); workspace > 0) {
      options.workspace = {memory.allocate(workspace), workspace};
    }
    matmul(device, a, b, out, options);
    return {{{"out", memory.download(out)}}, resolve_arithmetic(context, arithmetic_request(a, b, options))};
  }

 private:
  MatmulSettings settings_;
  Inputs inputs_;
  WeightInput b_;
};

}  // namespace

std::unique_ptr<Run> prepare_matmul_run(const Options& options) {
  const Settings pairs = settings_of(
      options, {"trans_a", "trans_b", "alpha", "beta", "out_dtype", "compute", "k_pieces", "int_dot", "eps"});
  return std::make_unique<MatmulRun>(options, pairs,
                                     sources_of(options, {"a", "b"}, {"bias", "c", "scales", "norm_weight"}));
}

}  // namespace samebit::cli
