#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "cli/attention_problem.hpp"
#include "cli/run_tools.hpp"
#include "ops/attention.hpp"
#include "ops/context.hpp"
#include "ops/tensor_checks.hpp"

namespace samebit::cli {
namespace {

/// NumPy and PyTorch make integers of 64 bits unless they are told otherwise.
HostTensor narrowed(std::string_view name, const HostTensor& tensor) {
  if (tensor.dtype != DType::i64) return tensor;
  const std::string_view wide = tensor.bytes.data;
  std::string narrow;
  for (std::size_t at = 0; at < wide.size(); at += sizeof(std::int64_t)) {
    std::int64_t value = 0;
    std::memcpy(&value, &wide[at], sizeof value);
    if (!std::in_range<std::int32_t>(value))
      fail(ErrorKind::bad_input, "attention: {} holds {}, which does not fit in i32", name, value);
    narrow += wide.substr(at, sizeof(std::int32_t));
  }
  return {DType::i32, tensor.shape, own_bytes(tensor.bytes.path, std::move(narrow))};
}

class AttentionRun final : public Run {
 public:
  AttentionRun(const Options& options, Settings pairs, const Settings& sources)
      : pairs_(std::move(pairs)),
        options_(attention_options_of(pairs_, options.contract)),
        inputs_(load_inputs(options, sources, {"q", "k", "v", "kv_lens", "kv_starts", "page_table", "q_offsets"})) {
    options_.schedule = options.schedule;
    options_.sequences.max_queries = pairs_.integer("max_queries", 0, max_attention_extent).value_or(0);
    if (pairs_.text("kv_len") && (inputs_.contains("kv_lens") || inputs_.contains("page_table"))) {
      fail(ErrorKind::bad_input,
           "attention: kv_len cuts a cache without pages or lengths; leave it out, and add --in kv_lens=FILE");
    }
  }

  [[nodiscard]] DType out_dtype() const override { return inputs_.at("q").dtype; }

  [[nodiscard]] Result on(const Device& device) const override {
    Context& context = context_of(device);
    DeviceMemory memory(context.backend(), "attention");
    const auto integers = [&](const char* name) {
      const auto input = inputs_.find(name);
      return input != inputs_.end() ? std::optional(memory.upload(narrowed(name, input->second))) : std::nullopt;
    };
    // Tokens that no sequence owns are not written.
    const auto zeros = [&](DType dtype, const Shape& shape) {
      const Tensor tensor = memory.output(dtype, shape);
      if (!is_empty(tensor)) context.backend().fill(tensor.data(), {}, host_bytes_for("attention", dtype, shape));
      return tensor;
    };
    const Shape& shape = inputs_.at("q").shape;
    const Tensor q = memory.upload(inputs_.at("q")), out = zeros(out_dtype(), shape);
    const Tensor k = filled_part(memory.upload(inputs_.at("k"))), v = filled_part(memory.upload(inputs_.at("v")));

    AttentionOptions options = options_;
    options.stream = context.backend().own_stream();
    options.sequences.kv_lens = integers("kv_lens");
    options.sequences.kv_starts = integers("kv_starts");
    options.sequences.page_table = integers("page_table");
    options.sequences.q_offsets = integers("q_offsets");
    if (pairs_.flag("lse").value_or(false) && !shape.empty())
      options.lse = zeros(DType::f32, {shape.begin(), shape.end() - 1});
    if (const std::size_t bytes = attention_workspace_bytes(device, q, k, v, out, options); bytes > 0)
      options.workspace = {memory.allocate(bytes), bytes};
    attention(device, q, k, v, out, options);

    Result result{{{"out", memory.download(out)}},
                  allowed_arithmetic(context, attention_request(q.dtype(), options.contract))};
    if (options.lse) result.tensors.emplace_back("lse", memory.download(*options.lse));
    return result;
  }

 private:
  /// The first `kv_len` tokens. What is wrong with the cache's shape is for the op to say.
  [[nodiscard]] Tensor filled_part(const Tensor& cache) const {
    if (cache.rank() < 3) return cache;
    Shape shape(cache.shape().begin(), cache.shape().end());
    std::int64_t& tokens = shape.end()[-3];
    tokens = pairs_.integer("kv_len", 0, tokens).value_or(tokens);
    return {cache.data(), cache.dtype(), shape, cache.strides()};
  }

  Settings pairs_;
  AttentionOptions options_;
  Inputs inputs_;
};

}  // namespace

std::unique_ptr<Run> prepare_attention_run(const Options& options) {
  Settings pairs = settings_of(options, {"causal", "kv_len", "window", "scale", "max_queries", "lse"});
  return std::make_unique<AttentionRun>(
      options, std::move(pairs),
      sources_of(options, {"q", "k", "v"}, {"kv_lens", "kv_starts", "page_table", "q_offsets"}));
}

}  // namespace samebit::cli
