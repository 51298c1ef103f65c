#include "samebit/row_ops.hpp"

#include "ops/row_dispatch.hpp"

namespace samebit {
namespace {

using Slot = RowSlot;

RowArguments unary(RowOp op, const Tensor& x, const Tensor& out) {
  RowArguments arguments(op);
  arguments.with(Slot::x, x).with(Slot::out, out);
  return arguments;
}

}  // namespace

void rms_norm(RowDestination on, const Tensor& x, const std::optional<Tensor>& weight, const Tensor& out, float eps,
              const RowOptions& options) {
  submit(on, unary(RowOp::rms_norm, x, out).with(Slot::weight, weight).with(RowSetting::eps, eps), options);
}

void add_rms_norm(RowDestination on, const Tensor& x, const Tensor& residual, const std::optional<Tensor>& weight,
                  const Tensor& out, const std::optional<Tensor>& residual_out, float eps, const RowOptions& options) {
  RowArguments arguments = unary(RowOp::rms_norm, x, out);
  arguments.with(Slot::residual, residual).with(Slot::residual_out, residual_out);
  submit(on, arguments.with(Slot::weight, weight).with(RowSetting::eps, eps), options);
}

void layer_norm(RowDestination on, const Tensor& x, const std::optional<Tensor>& weight,
                const std::optional<Tensor>& bias, const Tensor& out, float eps, const RowOptions& options) {
  RowArguments arguments = unary(RowOp::layer_norm, x, out);
  submit(on, arguments.with(Slot::weight, weight).with(Slot::bias, bias).with(RowSetting::eps, eps), options);
}

void softmax(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options) {
  submit(on, unary(RowOp::softmax, x, out), options);
}

void log_softmax(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options) {
  submit(on, unary(RowOp::log_softmax, x, out), options);
}

void log_prob(RowDestination on, const Tensor& x, const Tensor& tokens, const Tensor& out, const RowOptions& options) {
  submit(on, unary(RowOp::log_prob, x, out).with(Slot::tokens, tokens), options);
}

void sum(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options) {
  submit(on, unary(RowOp::sum, x, out), options);
}

void mean(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options) {
  submit(on, unary(RowOp::mean, x, out), options);
}

void silu_mul(RowDestination on, const Tensor& x, const Tensor& up, const Tensor& out, const RowOptions& options) {
  submit(on, unary(RowOp::silu_mul, x, out).with(Slot::up, up), options);
}

void gelu(RowDestination on, const Tensor& x, const Tensor& out, Approximate approximate, const RowOptions& options) {
  submit(on, unary(RowOp::gelu, x, out).with(RowSetting::tanh, static_cast<int>(approximate)), options);
}

void pointwise(RowDestination on, Function function, const Tensor& x, const std::optional<Tensor>& factor,
               const Tensor& out, const RowOptions& options) {
  RowArguments arguments = unary(RowOp::pointwise, x, out);
  submit(on, arguments.with(Slot::factor, factor).with(RowSetting::function, static_cast<int>(function)), options);
}

void rope(RowDestination on, const Tensor& x, const Tensor& cos, const Tensor& sin,
          const std::optional<Tensor>& positions, const Tensor& out, RopePairs pairs, const RowOptions& options) {
  RowArguments arguments = unary(RowOp::rope, x, out);
  arguments.with(Slot::cos, cos).with(Slot::sin, sin).with(Slot::positions, positions);
  submit(on, arguments.with(RowSetting::interleaved, static_cast<int>(pairs)), options);
}

void rope_tables(RowDestination on, const Tensor& cos, const Tensor& sin, float base,
                 const std::optional<Tensor>& frequencies, const RowOptions& options) {
  RowArguments arguments(RowOp::rope_tables);
  arguments.with(Slot::cos, cos).with(Slot::sin, sin).with(Slot::frequencies, frequencies);
  submit(on, arguments.with(RowSetting::base, base), options);
}

void sample(RowDestination on, const Tensor& x, const Tensor& out, const Sampling& sampling,
            const RowOptions& options) {
  RowArguments arguments = unary(RowOp::sample, x, out);
  arguments.with(Slot::seeds, sampling.seeds).with(Slot::positions, sampling.positions);
  arguments.with(RowSetting::temperature, sampling.temperature).with(Slot::temperatures, sampling.temperatures);
  arguments.with(RowSetting::top_k, static_cast<double>(sampling.top_k)).with(Slot::top_ks, sampling.top_ks);
  submit(on, arguments.with(RowSetting::top_p, sampling.top_p).with(Slot::top_ps, sampling.top_ps), options);
}

}  // namespace samebit
