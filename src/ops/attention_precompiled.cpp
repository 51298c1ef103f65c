#include "ops/attention_precompiled.hpp"

#include "backends/cpu/attention.hpp"
#include "base/error.hpp"
#include "ops/kernel_sources.hpp"
#include "schedules/attention_interface.hpp"

namespace samebit {
namespace {

/// The inverse of `gpu_attention_arguments`.
AttentionCall call_of(const AttentionInterface& in, const AttentionProblem& problem, const Arguments& arguments) {
  const auto scalar = [&](const ir::Expr& expr) -> std::int64_t {
    return ir::evaluate(expr, arguments.scalars.data());
  };
  const auto view = [&](int id) {
    return AttentionView{arguments.tensors.at(id).data, arguments.tensors.at(id).strides};
  };
  const auto view_if = [&](bool is_present, int id) { return is_present ? std::optional(view(id)) : std::nullopt; };
  return {.shape = {.batch = scalar(in.batch),
                    .tokens = scalar(in.tokens),
                    .queries = scalar(in.queries),
                    .heads = scalar(in.kv_heads) * scalar(in.group),
                    .kv_heads = scalar(in.kv_heads),
                    .head_size = problem.shape.head_size,
                    .pages = scalar(in.pages),
                    .page_size = scalar(in.page_size),
                    .pages_each = scalar(in.pages_each),
                    .back = scalar(in.back),
                    .ahead = scalar(in.ahead)},
          .dtype = problem.dtype(),
          .q = view(in.q),
          .out = view(in.out),
          .k = view(in.k),
          .v = view(in.v),
          .lse = view_if(problem.has_lse, in.lse),
          .q_offsets = view_if(problem.has_q_offsets, in.q_offsets),
          .kv_starts = view_if(problem.has_kv_starts, in.kv_starts),
          .kv_lens = view_if(problem.has_kv_lens, in.kv_lens),
          .page_table = view_if(problem.is_paged, in.page_table),
          .scale = float_of(arguments.scalars.at(in.scale->value)),
          .arithmetic = problem.arithmetic};
}

}  // namespace

AttentionProblem as_precompiled(const AttentionProblem& problem) {
  AttentionProblem any = problem;
  any.shape = {.head_size = problem.shape.head_size, .page_size = problem.is_paged ? problem.shape.page_size : 1};
  any.q = any.k = any.v = any.out = {problem.dtype(), Contiguous::neither, size_of(problem.dtype())};
  return any;
}

std::shared_ptr<const Executable> precompiled_attention(const Backend& cpu, const AttentionProblem& problem,
                                                        const std::string& schedule) {
  if (const std::string why = cpu_attention_refusal(problem, schedule); !why.empty())
    fail(ErrorKind::bad_input, "attention: {}", why);
  const AttentionProblem any = as_precompiled(problem);
  const AttentionInterface in(any);
  return std::make_shared<const Executable>(
      cpu, cpu_kernel(schedule, in.declared),
      [in, any, schedule](const Arguments& arguments) { cpu_attention(call_of(in, any, arguments), schedule); });
}

}  // namespace samebit
