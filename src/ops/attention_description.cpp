#include "ops/attention_description.hpp"

#include "base/error.hpp"
#include "io/quantities.hpp"
#include "ops/attention_usage.hpp"
#include "ops/observation.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit {
namespace {

using Role = TracedSetting::Role;

std::optional<Tensor> optional_tensor(const TracedCall& call, std::string_view name, bool is_output = false) {
  return call.find_tensor(name) != nullptr ? std::optional(call.tensor(name, is_output)) : std::nullopt;
}

/// What is no number is out of every range.
std::int64_t count_in(const TracedSetting& setting) { return parse_number<std::int64_t>(setting.value).value_or(-1); }

std::optional<Usage> usage_of(std::string_view tensor) {
  if (tensor == "q" || tensor == "out" || tensor == "lse") return Usage::new_tokens;
  if (tensor == "k" || tensor == "v") return Usage::real_slots;
  return tensor == "page_table" ? std::optional(Usage::real_pages) : std::nullopt;
}

}  // namespace

CallDescription describe_attention(Backend& backend, const AttentionArguments& arguments, const AttentionCall& call,
                                   const AttentionProblem& problem) {
  const AttentionOptions& options = arguments.options;
  CallDescription description{"attention", problem.arithmetic};
  description.settings = {{Role::text, "causal", options.causal ? "1" : "0"},
                          {Role::text, "window", std::to_string(options.window)},
                          TracedSetting::of_real("scale", call.scale),
                          {Role::request, "asked_contract", options.contract}};
  if (call.q_offsets) description.settings.push_back({Role::text, "max_queries", std::to_string(call.shape.queries)});
  const auto tensors = arguments.tensors();
  const std::array<bool, tensors.size()> on_host{
      problem.q.on_host, problem.k.on_host, problem.v.on_host, false, false, false, false, problem.out.on_host};
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    const auto& [name, tensor] = tensors.at(id);
    const bool is_output = id >= AttentionArguments::input_count;
    // For an empty output nothing is read, and nothing need be there.
    if (tensor == nullptr || (is_empty(arguments.out) && !is_output)) continue;
    description.tensors.push_back(
        {.name = std::string(name),
         .view = is_empty(*tensor) ? Tensor(nullptr, tensor->dtype(), tensor->shape()) : *tensor,
         .is_output = is_output,
         .on_host = on_host.at(id)});
  }
  description.blank_unused = [&backend, &options, shape = call.shape](const TracedTensor& tensor,
                                                                      std::string& elements) {
    if (const std::optional<Usage> usage = usage_of(tensor.name))
      blank_unused(backend, options.sequences, shape, *usage, tensor.view, elements);
  };
  return description;
}

std::optional<int> traced_sequence_axis(const TracedCall& call, const TracedTensor& tensor) {
  if (call.tensor("q").rank() != 4 || call.find_tensor("q_offsets") != nullptr || tensor.view.rank() == 0)
    return std::nullopt;
  const bool is_shared = usage_of(tensor.name) == Usage::real_slots &&
                         (call.find_tensor("page_table") != nullptr || broadcast_extent(tensor.view, 3) == 1);
  return is_shared ? std::nullopt : std::optional(0);
}

Sequences traced_sequences(const TracedCall& call) {
  const TracedSetting* most = call.find_setting("max_queries");
  return {.kv_lens = optional_tensor(call, "kv_lens"),
          .kv_starts = optional_tensor(call, "kv_starts"),
          .page_table = optional_tensor(call, "page_table"),
          .q_offsets = optional_tensor(call, "q_offsets"),
          .max_queries = most != nullptr ? count_in(*most) : 0};
}

TracedAttention::TracedAttention(const TracedCall& call)
    : q(call.tensor("q")),
      k(call.tensor("k")),
      v(call.tensor("v")),
      out(call.tensor("out", /*is_output=*/true)),
      options{.causal = call.setting("causal").value != "0",
              .window = count_in(call.setting("window")),
              .scale = call.setting("scale").real(),
              .contract = std::string(name_of(parse_contract(call.setting("contract").value))),
              .sequences = traced_sequences(call),
              .lse = optional_tensor(call, "lse", /*is_output=*/true)},
      asked_contract(call.setting("asked_contract").value) {}

}  // namespace samebit
