#include "cli/attention_problem.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ops/attention.hpp"
#include "ops/attention_description.hpp"
#include "ops/attention_emission.hpp"
#include "ops/attention_job.hpp"
#include "schedules/attention.hpp"

namespace samebit::cli {
namespace {

class Attention final : public Spec {
 public:
  /// Only the arguments' shapes, strides and alignment are kept.
  explicit Attention(const AttentionArguments& arguments)
      : call_(plan_attention(arguments)),
        problem_(problem_of(call_)),
        contract_(arguments.options.contract),
        causal_(arguments.options.causal),
        window_(arguments.options.window),
        scale_(arguments.options.scale) {}

  [[nodiscard]] AttentionProblem& problem() { return problem_; }

  [[nodiscard]] std::string text() const override {
    const AttentionShape& shape = problem_.shape;
    std::string text = fmt::format("attention:batch={},queries={},keys={},heads={},kv_heads={},head_size={},dtype={}",
                                   shape.batch, shape.queries, shape.capacity(), shape.heads, shape.kv_heads,
                                   shape.head_size, name_of(problem_.dtype()));
    const auto add_if = [&](bool wanted, std::string_view key, const auto& value) {
      if (wanted) text += fmt::format(",{}={}", key, value);
    };
    add_if(causal_, "causal", 1);
    add_if(window_ != 0, "window", window_);
    if (scale_) add_if(true, "scale", *scale_);
    add_if(problem_.is_paged, "page_size", shape.page_size);
    add_if(shares_cache(problem_), "shared", 1);
    add_if(problem_.has_q_offsets, "tokens", shape.tokens);
    add_if(problem_.has_kv_lens, "kv_lens", 1);
    add_if(problem_.has_kv_starts, "kv_starts", 1);
    add_if(problem_.has_lse, "lse", 1);
    return text;
  }
  [[nodiscard]] Extents extents() const override {
    const AttentionShape& shape = problem_.shape;
    return {{"batch", shape.batch}, {"queries", shape.queries}, {"keys", shape.capacity()}};
  }
  /// The steps of a decode share a route, and count as one problem.
  [[nodiscard]] std::string key() const override {
    const AttentionShape shape = with_room_to_grow(problem_).shape;
    return fmt::format("{} {} {} {} {} {}", shape.batch, shape.tokens, shape.queries, shape.capacity(), contract_,
                       attention_tuning_class(problem_));
  }
  [[nodiscard]] std::string types(const Arithmetic& arithmetic) const override {
    return fmt::format("{}{}", name_of(problem_.dtype()), arithmetic.operands == Format::tf32 ? " as tf32" : "");
  }

  [[nodiscard]] std::shared_ptr<const Job> job(Context& context) const override {
    return std::make_shared<AttentionJob>(context, under(allowed_arithmetic(context, request())));
  }

  [[nodiscard]] std::vector<std::string> schedules(const Target& target) const override {
    return gpu_attention_schedules(on(target), target);
  }
  [[nodiscard]] Verified compile(const Target& target, std::string_view schedule) const override {
    const AttentionProblem problem = on(target);
    return compile_gpu_attention(problem, target,
                                 schedule.empty() ? default_gpu_attention_schedule(problem, target) : schedule);
  }
  [[nodiscard]] Listing listing(const Target& target, std::string_view schedule) const override {
    const AttentionProblem problem = on(target);
    return {std::string(gpu_attention_facts(problem, schedule).family),
            gpu_attention_workspace_bytes(problem, schedule)};
  }
  [[nodiscard]] Emission emission(const Target& target) const override {
    AttentionCall call = call_;
    call.arithmetic = on(target).arithmetic;
    return attention_emission(call, target);
  }

 private:
  [[nodiscard]] ArithmeticRequest request() const { return attention_request(problem_.dtype(), contract_); }
  [[nodiscard]] AttentionProblem under(const Arithmetic& arithmetic) const {
    AttentionProblem problem = problem_;
    problem.arithmetic = arithmetic;
    return problem;
  }
  [[nodiscard]] AttentionProblem on(const Target& target) const { return under(resolve_arithmetic(target, request())); }

  AttentionCall call_;
  AttentionProblem problem_;
  std::string contract_;
  bool causal_;
  std::int64_t window_;
  std::optional<float> scale_;
};

std::int64_t extent(const Settings& settings, std::string_view key, std::int64_t least,
                    std::optional<std::int64_t> usual = std::nullopt) {
  if (const auto value = settings.integer(key, least, max_attention_extent)) return *value;
  if (usual) return *usual;
  fail(ErrorKind::bad_input,
       "attention: the problem has no {}; write one like attention:queries=1,keys=4096,heads=32,head_size=128", key);
}

Tensor integers(std::initializer_list<std::int64_t> shape) { return {nullptr, DType::i32, shape}; }

/// A cache with a place for each of the problem's keys. It sets the page table.
Shape cache_shape(const Settings& settings, std::int64_t batch, Sequences& sequences) {
  const std::int64_t keys = extent(settings, "keys", 0), page_size = extent(settings, "page_size", 1, 0);
  const bool is_shared = settings.flag("shared").value_or(false);
  if (page_size == 0) return {is_shared ? 1 : batch, keys};
  if (is_shared) fail(ErrorKind::bad_input, "attention: shared is for a cache without pages; leave out one of the two");
  const std::int64_t pages_each = ceil_div(keys, page_size);
  sequences.page_table = integers({batch, pages_each});
  return {std::min(batch * pages_each, max_attention_extent), page_size};
}

}  // namespace

AttentionOptions attention_options_of(const Settings& settings, std::string_view contract) {
  return {.causal = settings.flag("causal").value_or(false),
          .window = settings.integer("window", 0, INT64_MAX).value_or(0),
          .scale = settings.real("scale"),
          .contract = std::string(contract)};
}

std::span<const ShapeColumn> attention_keys() {
  using enum ShapeColumn::Kind;
  static const std::vector<ShapeColumn> keys = [] {
    std::vector<ShapeColumn> list{{"queries", whole},
                                  {"keys", whole},
                                  {"heads", whole},
                                  {"kv_heads", whole},
                                  {"head_size", ShapeColumn::Kind::extent},
                                  {"causal", flag},
                                  {"window", whole},
                                  {"scale", real},
                                  {"page_size", whole},
                                  {"shared", flag},
                                  {"tokens", whole},
                                  {"kv_lens", flag},
                                  {"kv_starts", flag},
                                  {"lse", flag}};
    for (ShapeColumn& column : list) column.op = "attention";
    return list;
  }();
  return keys;
}

std::shared_ptr<const Spec> parse_attention(const Settings& settings, std::string_view contract) {
  std::vector<std::string_view> keys{"batch", "dtype"};
  for (const ShapeColumn& column : attention_keys()) keys.push_back(column.key);
  settings.require_known(keys);
  const DType dtype = dtype_setting(settings, "dtype").value_or(DType::f32);
  const std::int64_t batch = extent(settings, "batch", 1, 1), queries = extent(settings, "queries", 1);
  const std::int64_t heads = extent(settings, "heads", 1), head_size = extent(settings, "head_size", 1);

  AttentionOptions options = attention_options_of(settings, contract);
  Sequences& sequences = options.sequences;
  Shape of_queries{batch, queries, heads}, of_cache = cache_shape(settings, batch, sequences);
  if (const std::int64_t tokens = extent(settings, "tokens", queries, 0); tokens > 0) {
    of_queries = {tokens, heads};
    sequences.q_offsets = integers({batch + 1});
    sequences.max_queries = queries;
  }
  if (settings.flag("kv_lens").value_or(false)) sequences.kv_lens = integers({batch});
  if (settings.flag("kv_starts").value_or(false)) sequences.kv_starts = integers({batch});
  if (settings.flag("lse").value_or(false)) options.lse.emplace(nullptr, DType::f32, of_queries);
  of_queries.push_back(head_size);
  of_cache.insert(of_cache.end(), {extent(settings, "kv_heads", 1, heads), head_size});
  const Tensor q(nullptr, dtype, of_queries), cache(nullptr, dtype, of_cache);
  return std::make_shared<Attention>(AttentionArguments{q, cache, cache, q, options});
}

TracedSpec traced_attention(const TracedCall& call, std::string_view contract, bool keeps_host_memory) {
  TracedAttention traced(call);
  traced.options.contract = contract.empty() ? traced.asked_contract : std::string(contract);
  traced.options.scale.reset();  // It changes no schedule.
  const auto spec = std::make_shared<Attention>(traced.arguments());
  AttentionProblem& problem = spec->problem();
  for (const auto& [name, layout] :
       {std::pair{"q", &problem.q}, {"k", &problem.k}, {"v", &problem.v}, {"out", &problem.out}})
    layout->on_host = keeps_host_memory && call.find_tensor(name)->on_host;
  return {spec, is_empty(problem.shape) ? 0 : 1};
}

}  // namespace samebit::cli
