#include "replay/operation.hpp"

#include "base/error.hpp"
#include "ops/append_kv_description.hpp"
#include "ops/attention.hpp"
#include "ops/attention_description.hpp"
#include "ops/conv.hpp"
#include "ops/conv_description.hpp"
#include "ops/matmul.hpp"
#include "ops/matmul_description.hpp"
#include "ops/row_description.hpp"
#include "ops/row_dispatch.hpp"

namespace samebit {
namespace {

void run_matmul(Context& context, const TracedCall& call, Stream stream) {
  TracedMatmul traced(call);
  traced.options.stream = stream;
  matmul(context, traced.a, traced.b, traced.out, traced.options);
}

std::optional<int> matmul_row_axis(const TracedCall& /*call*/, const TracedTensor& tensor) {
  const int axis = tensor.view.rank() - 2;
  const bool has_rows = axis >= 0 && tensor.name != "b" && (tensor.name != "c" || tensor.view.shape()[axis] > 1);
  return has_rows ? std::optional(axis) : std::nullopt;
}

void run_rows(Context& context, const TracedCall& call, Stream stream) {
  run_row_op(context, traced_row_op(call).view(), {.stream = stream});
}

void run_attention(Context& context, const TracedCall& call, Stream stream) {
  TracedAttention traced(call);
  traced.options.stream = stream;
  attention(context, traced.arguments());
}

void run_conv(Context& context, const TracedCall& call, Stream stream) {
  TracedConv traced(call);
  traced.options.stream = stream;
  convolve(context, traced.arguments());
}

std::optional<int> no_row_axis(const TracedCall& /*call*/, const TracedTensor& /*tensor*/) { return std::nullopt; }

constexpr Operation appends{run_traced_append_kv, no_row_axis};
constexpr Operation attentions{run_attention, traced_sequence_axis};
constexpr Operation convolutions{run_conv, traced_image_axis};
constexpr Operation products{run_matmul, matmul_row_axis};
constexpr Operation row_ops{run_rows, traced_row_axis};

}  // namespace

const Operation& find_operation(std::string_view name) {
  if (name == "matmul") return products;
  if (name == "attention") return attentions;
  if (name == "append_kv") return appends;
  if (find_conv_direction(name)) return convolutions;
  if (find_row_op(name) != nullptr) return row_ops;
  fail(ErrorKind::unsupported, "this samebit has no op '{}'; use the version that recorded the trace, or a later one",
       name);
}

}  // namespace samebit
