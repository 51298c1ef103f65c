#include "cli/matmul_problem.hpp"

#include "base/error.hpp"
#include "contract/packed_blocks.hpp"
#include "ops/matmul_arguments.hpp"
#include "ops/matmul_description.hpp"
#include "ops/matmul_emission.hpp"
#include "ops/matmul_job.hpp"
#include "schedules/matmul.hpp"

namespace samebit::cli {
namespace {

// In the order of Compute.
const std::initializer_list<std::string_view> compute_names{"as_stored", "f16", "bf16", "tf32"};

std::int64_t extent(const Settings& settings, std::string_view key, std::int64_t least) {
  const auto value = settings.integer(key, least, max_extent);
  if (!value) fail(ErrorKind::bad_input, "matmul: the problem has no {}; write one like matmul:m=16,n=64,k=64", key);
  return *value;
}

std::optional<WeightFormat> weights_of(const Settings& settings) {
  const std::optional<std::string> name = settings.text("weights");
  if (!name) return std::nullopt;
  if (settings.text("b_dtype") || !settings.flag("trans_b").value_or(true)) {
    fail(ErrorKind::bad_input,
         "matmul: packed weights are [N, K], and of no other type; leave out b_dtype and trans_b");
  }
  return parse_weight_format(*name);
}

std::string problem_text(const MatmulSpec& spec) {
  std::string text = fmt::format("matmul:m={},n={},k={}", spec.m, spec.n, spec.k);
  const auto add_if = [&](bool wanted, std::string_view key, const auto& value) {
    if (wanted) text += fmt::format(",{}={}", key, value);
  };
  add_if(spec.batch != 1, "batch", spec.batch);
  text += dtypes_text(spec.a, spec.b, spec.out);
  add_if(spec.trans_a, "trans_a", 1);
  add_if(spec.trans_b && !spec.weights, "trans_b", 1);
  if (spec.weights) add_if(true, "weights", name_of(*spec.weights));
  add_if(spec.int_dot, "int_dot", 1);
  add_if(spec.norm.has_value(), "norm", 1);
  if (spec.norm) add_if(spec.norm != spec.a, "norm_dtype", name_of(*spec.norm));
  add_if(spec.bias.has_value(), "bias", 1);
  add_if(spec.c.has_value(), "beta", 1);
  add_if(spec.compute != Compute::as_stored, "compute", compute_name(spec.compute));
  add_if(spec.k_pieces != 1, "k_pieces", spec.k_pieces);
  add_if(spec.constant_weights, "constant_weights", 1);
  return text;
}

class Matmul final : public Spec {
 public:
  /// `recorded` has the layouts of a real call, whose strides the spec cannot spell.
  Matmul(MatmulSpec spec, MatmulOptions scalars, const std::optional<MatmulProblem>& recorded = std::nullopt)
      : spec_(std::move(spec)), scalars_(std::move(scalars)), recorded_(recorded) {}

  [[nodiscard]] std::string text() const override { return problem_text(spec_); }
  [[nodiscard]] Extents extents() const override { return {{"m", spec_.m}, {"n", spec_.n}, {"k", spec_.k}}; }
  [[nodiscard]] std::string key() const override {
    return fmt::format("{} {} {}", text(), spec_.contract, recorded_ ? matmul_tuning_class(*recorded_) : "");
  }
  [[nodiscard]] std::string types(const Arithmetic& arithmetic) const override {
    return operand_types(spec_.a, spec_.b, spec_.weights, arithmetic);
  }

  [[nodiscard]] std::shared_ptr<const Job> job(Context& context) const override {
    const MatmulProblem dense = problem_of(context, spec_);
    MatmulProblem problem = recorded_.value_or(dense);
    problem.arithmetic = dense.arithmetic;
    return std::make_shared<MatmulJob>(context, problem);
  }

  [[nodiscard]] std::vector<std::string> schedules(const Target& target) const override {
    return gpu_matmul_schedules(problem_of(target, spec_), target);
  }
  [[nodiscard]] Verified compile(const Target& target, std::string_view schedule) const override {
    return compile_schedule(target, spec_, schedule);
  }
  [[nodiscard]] Listing listing(const Target& target, std::string_view schedule) const override {
    return {std::string(gpu_matmul_family(schedule)), gpu_matmul_workspace_bytes(problem_of(target, spec_), schedule)};
  }
  [[nodiscard]] Emission emission(const Target& target) const override {
    return matmul_emission(plan_of(target, spec_, scalars_), target);
  }

 private:
  MatmulSpec spec_;
  MatmulOptions scalars_;
  std::optional<MatmulProblem> recorded_;
};

}  // namespace

std::string_view compute_name(Compute compute) { return compute_names.begin()[static_cast<int>(compute)]; }

std::string dtypes_text(DType a, DType b, DType out) {
  const std::string inputs =
      a == b ? fmt::format(",dtype={}", name_of(a)) : fmt::format(",a_dtype={},b_dtype={}", name_of(a), name_of(b));
  return a == b && out == a ? inputs : fmt::format("{},out_dtype={}", inputs, name_of(out));
}

std::string operand_types(DType a, DType b, std::optional<WeightFormat> weights, const Arithmetic& arithmetic) {
  std::string types(name_of(a));
  if (b != a) types += fmt::format(" x {}", name_of(b));
  if (weights) types += fmt::format(" x {}", name_of(*weights));
  const Format operands = arithmetic.operands;
  if (operands != Format::f32 && (operands != format_of(a) || operands != format_of(b))) {
    types += fmt::format(" as {}", name_of(operands));
  }
  return types;
}

MatmulSettings::MatmulSettings(const Settings& settings, std::string_view contract)
    : trans_a(settings.flag("trans_a").value_or(false)),
      trans_b(settings.flag("trans_b").value_or(false)),
      out_dtype(dtype_setting(settings, "out_dtype")),
      options{.contract = std::string(contract),
              .compute = static_cast<Compute>(settings.choice("compute", compute_names).value_or(0)),
              .k_pieces = static_cast<int>(settings.integer("k_pieces", 1, max_k_pieces).value_or(1)),
              .alpha = settings.real("alpha").value_or(1),
              .beta = settings.real("beta").value_or(0),
              .int_dot = settings.flag("int_dot").value_or(false),
              .norm_eps = settings.real("eps").value_or(MatmulOptions().norm_eps),
              .constant_weights = settings.flag("constant_weights").value_or(false)} {}

DType MatmulSettings::output_type(DType a, DType b) const { return out_dtype.value_or(a == b ? a : DType::f32); }

std::span<const ShapeColumn> matmul_keys() {
  using enum ShapeColumn::Kind;
  static const std::vector<ShapeColumn> keys{{"m", extent},        {"n", extent},       {"k", extent},
                                             {"batch", whole},     {"dtype", word},     {"a_dtype", word},
                                             {"b_dtype", word},    {"out_dtype", word}, {"trans_a", flag},
                                             {"trans_b", flag},    {"bias", flag},      {"alpha", real},
                                             {"beta", real},       {"compute", word},   {"k_pieces", whole},
                                             {"weights", word},    {"int_dot", flag},   {"norm", flag},
                                             {"norm_dtype", word}, {"eps", real},       {"constant_weights", flag}};
  return keys;
}

std::shared_ptr<const Spec> matmul_spec(const MatmulSpec& spec) {
  return std::make_shared<Matmul>(spec, MatmulOptions{.beta = 1});
}

std::shared_ptr<const Spec> parse_matmul(const Settings& settings, std::string_view contract) {
  std::vector<std::string_view> keys;
  for (const ShapeColumn& column : matmul_keys()) keys.push_back(column.key);
  settings.require_known(keys);
  const MatmulSettings shared(settings, contract);
  const DType dtype = dtype_setting(settings, "dtype").value_or(DType::f32);
  const DType a = dtype_setting(settings, "a_dtype").value_or(dtype);
  const std::optional<WeightFormat> weights = weights_of(settings);
  const DType b = weights ? a : dtype_setting(settings, "b_dtype").value_or(dtype);
  const bool has_norm = settings.flag("norm").value_or(false);
  if (!has_norm && (settings.text("eps") || settings.text("norm_dtype"))) {
    fail(ErrorKind::bad_input, "matmul: eps and norm_dtype belong to a leading RMSNorm; add norm=1");
  }
  const DType out = shared.output_type(a, b);
  const MatmulSpec spec{
      .batch = settings.integer("batch", 1, max_extent).value_or(1),
      .m = extent(settings, "m", 1),
      .n = extent(settings, "n", 1),
      .k = extent(settings, "k", 0),
      .a = a,
      .b = b,
      .out = out,
      .trans_a = shared.trans_a,
      .trans_b = shared.trans_b,
      .bias = settings.flag("bias").value_or(false) ? std::optional(out) : std::nullopt,
      .c = shared.options.beta != 0 ? std::optional(out) : std::nullopt,
      .contract = shared.options.contract,
      .compute = shared.options.compute,
      .k_pieces = shared.options.k_pieces,
      .weights = weights,
      .int_dot = shared.options.int_dot,
      .norm = has_norm ? std::optional(dtype_setting(settings, "norm_dtype").value_or(a)) : std::nullopt,
      .constant_weights = shared.options.constant_weights};
  return std::make_shared<Matmul>(spec, shared.options);
}

TracedSpec traced_matmul(const TracedCall& call, std::string_view contract, bool keeps_host_memory) {
  // It goes the way of a public call, so that the two cannot disagree about its class.
  const TracedMatmul traced(call);
  check_matmul_shapes(traced.a, traced.b, traced.out, traced.options);
  const MatmulPlan plan(traced.a, traced.b, traced.out, traced.options, {});
  MatmulProblem problem = plan.problem();
  problem.a.on_host = keeps_host_memory && call.find_tensor("a")->on_host;
  problem.b.on_host = keeps_host_memory && call.find_tensor("b")->on_host;
  problem.out.on_host = keeps_host_memory && call.find_tensor("out")->on_host;
  const MatmulSpec spec{.batch = problem.batch,
                        .m = problem.m,
                        .n = problem.n,
                        .k = problem.k,
                        .a = problem.a.dtype,
                        .b = problem.b.dtype,
                        .out = problem.out.dtype,
                        .trans_a = problem.a.contiguous == Contiguous::along_column,
                        .trans_b = problem.b.contiguous == Contiguous::along_column,
                        .bias = problem.bias,
                        .c = problem.c,
                        .contract = contract.empty() ? traced.arithmetic.asked_contract : std::string(contract),
                        .compute = traced.arithmetic.asked_compute,
                        .k_pieces = traced.options.k_pieces,
                        .weights = problem.packed,
                        .int_dot = traced.options.int_dot,
                        .norm = problem.norm ? std::optional(problem.norm->dtype) : std::nullopt,
                        .constant_weights = problem.b.is_constant};
  return {std::make_shared<Matmul>(spec, MatmulOptions{.beta = 1}, problem), plan.call_count()};
}

}  // namespace samebit::cli
