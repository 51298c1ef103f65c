// The C entry points through which rows.py runs samebit's row ops on PyTorch's memory.
#include <fmt/format.h>

#include "base/error.hpp"
#include "base/number.hpp"
#include "peer.hpp"

namespace samebit::bench {
namespace {

/// rows.py declares the same fields.
struct Call {
  const char *op, *dtype, *schedule;
  const void *x, *second, *weight, *integers, *out;
  std::byte* workspace;
  std::int64_t rows, cols, workspace_bytes;
};

void submit(RowDestination on, const Call& call, Stream stream) {
  const DType dtype = parse_dtype(call.dtype);
  const auto matrix = [&](const void* data) { return Tensor(data, dtype, {call.rows, call.cols}); };
  const Tensor x = matrix(call.x), out = matrix(call.out), weight(call.weight, dtype, {call.cols});
  const Tensor integers(call.integers, DType::i64, {call.rows});
  const RowOptions options{.schedule = call.schedule,
                           .stream = stream,
                           .workspace = {call.workspace, static_cast<std::size_t>(call.workspace_bytes)}};
  const auto draw = [&](float temperature, int top_k, float top_p) {
    sample(on, x, Tensor(call.out, DType::i64, {call.rows}), {temperature, top_k, top_p, integers, integers}, options);
  };
  const std::string_view op = call.op;
  if (op == "rms_norm") return rms_norm(on, x, weight, out, 1e-5F, options);
  if (op == "layer_norm") return layer_norm(on, x, weight, weight, out, 1e-5F, options);
  if (op == "softmax") return softmax(on, x, out, options);
  if (op == "log_softmax") return log_softmax(on, x, out, options);
  if (op == "log_prob") return log_prob(on, x, integers, Tensor(call.out, dtype, {call.rows}), options);
  if (op == "sum") return sum(on, x, Tensor(call.out, dtype, {call.rows}), options);
  if (op == "silu_mul") return silu_mul(on, x, matrix(call.second), out, options);
  if (op == "gelu") return gelu(on, x, out, Approximate::none, options);
  if (op == "argmax") return draw(0, 0, 1);
  if (op == "sample") return draw(1, 0, 1);
  if (op == "top_k_top_p") return draw(1, 50, 0.9F);
  if (op == "top_p") return draw(1, 0, 0.9F);
  fail(ErrorKind::bad_input, "the benchmark has no op {}", op);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* launch(const Call* call, Stream stream) {
  return text_of([&] { return submit(gpu(), *call, stream), ""; });
}

const char* schedules(const Call* call) {
  return text_of([&] {
    RowQuery query(gpu());
    submit(query, *call, nullptr);
    return fmt::format("{}", fmt::join(query.schedules(), " "));
  });
}
}
#pragma GCC visibility pop

}  // namespace samebit::bench
