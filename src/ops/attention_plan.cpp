#include "ops/attention_plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "io/host_tensor.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {
namespace {

constexpr TensorChecks checks{"attention"};

/// 1 / sqrt(D) for each head size, worked out by the compiler so that no rounding mode can change it.
constexpr auto default_scales = [] {
  std::array<float, attention_head_sizes.size()> scales{};
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const double size = attention_head_sizes.at(i);
    double root = 1 / size;
    for (int step = 0; step < 32; ++step) root *= 1.5 - 0.5 * size * root * root;
    scales.at(i) = static_cast<float>(root);
  }
  return scales;
}();

void check_types(const AttentionArguments& arguments) {
  const DType dtype = arguments.q.dtype();
  if (dtype > DType::bf16)
    fail(ErrorKind::bad_input, "attention: q is {}, and must be f32, f16 or bf16", name_of(dtype));
  for (const auto& [name, tensor] : {NamedArgument{"k", &arguments.k}, {"v", &arguments.v}, {"out", &arguments.out}}) {
    if (tensor->dtype() == dtype) continue;
    fail(ErrorKind::bad_input, "attention: {} is {} and q is {}; give q, k, v and out one type", name,
         name_of(tensor->dtype()), name_of(dtype));
  }
}

void check_shapes(const AttentionArguments& arguments, const AttentionShape& shape) {
  if (const std::int64_t size = broadcast_extent(arguments.k, 0); size != shape.head_size) {
    fail(ErrorKind::bad_input, "attention: a head of k and v has {} channels, and one of q has {}; they must be equal",
         size, shape.head_size);
  }
  if (shape.heads > 0 && (shape.kv_heads == 0 || shape.heads % shape.kv_heads != 0)) {
    fail(ErrorKind::bad_input,
         "attention: q has {} heads, which is no multiple of the {} of k and v; the axes are [B, T, heads, D]",
         shape.heads, shape.kv_heads);
  }
  const Tensor::Dims wanted = arguments.q.shape();
  if (!std::ranges::equal(arguments.out.shape(), wanted)) {
    fail(ErrorKind::bad_input, "attention: out is {}, and must be {}, like q", shape_text(arguments.out.shape()),
         shape_text(wanted));
  }
  const std::optional<Tensor>& lse = arguments.options.lse;
  if (!lse) return;
  checks.sound("lse", *lse);
  if (lse->dtype() != DType::f32 || !std::ranges::equal(lse->shape(), wanted.first(wanted.size() - 1))) {
    fail(ErrorKind::bad_input, "attention: lse is {} {}, and must be f32 {}", name_of(lse->dtype()),
         shape_text(lse->shape()), shape_text(wanted.first(wanted.size() - 1)));
  }
}

float scale_of(const AttentionOptions& options, int head_size) {
  const auto* size = std::ranges::find(attention_head_sizes, head_size);
  if (size == attention_head_sizes.end()) {
    fail(ErrorKind::unsupported, "attention: the head size is {}; use one of {}, and pad smaller heads with zeros",
         head_size, fmt::join(attention_head_sizes, ", "));
  }
  const float scale = options.scale.value_or(default_scales.at(size - attention_head_sizes.begin()));
  if (scale >= min_attention_scale && scale <= max_attention_scale) return scale;
  fail(ErrorKind::bad_input, "attention: scale is {}, and must be from {} to {}", scale, min_attention_scale,
       max_attention_scale);
}

void set_reach(AttentionShape& shape, const AttentionOptions& options) {
  if (options.window < 0)
    fail(ErrorKind::bad_input, "attention: window is {}; give a count of tokens, or 0 for none", options.window);
  shape.back = options.window == 0 ? unlimited_reach : std::min(options.window - 1, unlimited_reach);
  shape.ahead = options.causal ? 0 : shape.back;
}

/// A cache with no slot still has the layout of a dense one, so that it needs no kernel of its own.
AttentionView view_of_cache(const Tensor& cache) {
  AttentionView view = view_with_rank(cache, 4);
  if (is_empty(cache)) view.strides = {0, 0, broadcast_extent(cache, 0), 1};
  return view;
}

}  // namespace

std::array<NamedArgument, AttentionArguments::tensor_count> AttentionArguments::tensors() const {
  const auto [q_offsets, kv_starts, kv_lens, page_table] = tensors_of(options.sequences);
  return {{{"q", &q},
           {"k", &k},
           {"v", &v},
           q_offsets,
           kv_starts,
           kv_lens,
           page_table,
           {"out", &out},
           {"lse", options.lse ? &*options.lse : nullptr}}};
}

AttentionCall plan_attention(const AttentionArguments& arguments) {
  const auto& [q, k, v, out, options] = arguments;
  BoundSequences bound = bind_sequences(checks.op, options.sequences, {"q", &q}, {"k", &k}, {"v", &v});
  checks.sound("out", out);
  check_types(arguments);
  const float scale = scale_of(options, bound.shape.head_size);
  check_shapes(arguments, bound.shape);
  set_reach(bound.shape, options);
  return {.shape = bound.shape,
          .dtype = q.dtype(),
          .q = view_with_rank(q, 4),
          .out = view_with_rank(out, 4),
          .k = view_of_cache(k),
          .v = view_of_cache(v),
          .lse = options.lse ? std::optional(view_with_rank(*options.lse, 3)) : std::nullopt,
          .q_offsets = bound.q_offsets,
          .kv_starts = bound.kv_starts,
          .kv_lens = bound.kv_lens,
          .page_table = bound.page_table,
          .scale = scale};
}

void check_attention_memory(const AttentionArguments& arguments) {
  check_apart(checks.op, arguments.tensors(), AttentionArguments::input_count, arguments.options.workspace,
              "write the result to other memory");
}

}  // namespace samebit
