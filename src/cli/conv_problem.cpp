#include "cli/conv_problem.hpp"

#include "base/error.hpp"
#include "ops/conv_description.hpp"
#include "ops/conv_emission.hpp"
#include "ops/conv_job.hpp"
#include "schedules/conv.hpp"

namespace samebit::cli {
namespace {

class Conv final : public Spec {
 public:
  /// Only the arguments' shapes, strides and alignment are kept.
  Conv(const ConvArguments& arguments, bool is_channels_last)
      : call_(plan_conv(arguments)),
        problem_(problem_of(call_)),
        options_(arguments.options),
        is_channels_last_(is_channels_last) {}

  [[nodiscard]] ConvProblem& problem() { return problem_; }

  [[nodiscard]] std::string text() const override {
    const ConvShape& shape = problem_.shape;
    const ArithmeticRequest asked = request();
    std::string text = fmt::format("{}:n={},c={},h={},w={},o={},kernel={}", name_of(problem_.direction), shape.images,
                                   shape.channels, shape.height.input, shape.width.input, shape.filters,
                                   axis_pair_text({shape.height.kernel, shape.width.kernel}));
    const auto add_if = [&](bool wanted, std::string_view key, const auto& value) {
      if (wanted) text += fmt::format(",{}={}", key, value);
    };
    const ConvOptions usual;
    add_if(options_.stride != usual.stride, "stride", axis_pair_text(options_.stride));
    add_if(options_.padding != usual.padding, "padding", axis_pair_text(options_.padding));
    add_if(options_.dilation != usual.dilation, "dilation", axis_pair_text(options_.dilation));
    add_if(shape.groups != 1, "groups", shape.groups);
    text += dtypes_text(asked.a, asked.b, problem_.layouts[result_of(problem_.direction)].dtype);
    add_if(is_channels_last_, "layout", "channels_last");
    add_if(problem_.bias.has_value(), "bias", 1);
    add_if(asked.compute != Compute::as_stored, "compute", compute_name(asked.compute));
    add_if(asked.k_pieces != default_k_pieces(problem_.direction, shape), "k_pieces", asked.k_pieces);
    return text;
  }
  [[nodiscard]] Extents extents() const override {
    const ConvShape& shape = problem_.shape;
    return {{"n", shape.images},
            {"c", shape.channels},
            {"h", shape.height.input},
            {"w", shape.width.input},
            {"o", shape.filters}};
  }
  [[nodiscard]] std::string key() const override {
    return fmt::format("{} {} {}", text(), options_.contract, conv_tuning_class(problem_));
  }
  [[nodiscard]] std::string types(const Arithmetic& arithmetic) const override {
    return operand_types(request().a, request().b, std::nullopt, arithmetic);
  }

  [[nodiscard]] std::shared_ptr<const Job> job(Context& context) const override {
    ConvProblem problem = problem_;
    problem.arithmetic = allowed_arithmetic(context, request());
    return std::make_shared<ConvJob>(context, problem);
  }

  [[nodiscard]] std::vector<std::string> schedules(const Target& target) const override {
    return gpu_conv_schedules(problem_of(call_on(target)), target);
  }
  [[nodiscard]] Verified compile(const Target& target, std::string_view schedule) const override {
    const ConvProblem problem = problem_of(call_on(target));
    return compile_gpu_conv(problem, target, schedule.empty() ? default_gpu_conv_schedule(problem, target) : schedule);
  }
  [[nodiscard]] Listing listing(const Target& target, std::string_view schedule) const override {
    return {std::string(gpu_matmul_family(schedule)), gpu_conv_workspace_bytes(problem_of(call_on(target)), schedule)};
  }
  [[nodiscard]] Emission emission(const Target& target) const override {
    return conv_emission(call_on(target), target);
  }

 private:
  [[nodiscard]] ArithmeticRequest request() const { return conv_request(call_, options_); }
  [[nodiscard]] ConvCall call_on(const Target& target) const {
    ConvCall call = call_;
    call.arithmetic = resolve_arithmetic(target, request());
    return call;
  }

  ConvCall call_;
  ConvProblem problem_;
  ConvOptions options_;
  bool is_channels_last_;
};

template <class Value>
Value required(const Settings& settings, std::string_view key, const std::optional<Value>& value) {
  if (value) return *value;
  fail(ErrorKind::bad_input,
       "{0}: the problem has no {1}; write one like {0}:n=32,c=64,h=56,w=56,o=64,kernel=3,padding=1", settings.op(),
       key);
}

}  // namespace

ConvSettings::ConvSettings(const Settings& settings, std::string_view contract)
    : direction(find_conv_direction(settings.op()).value_or(ConvDirection::forward)),
      is_channels_last(settings.choice("layout", {"nchw", "channels_last"}) == 1),
      product(settings, contract),
      options{.stride = settings.pair("stride", 1, max_conv_window).value_or(AxisPair{1, 1}),
              .padding = settings.pair("padding", 0, max_conv_window).value_or(AxisPair{0, 0}),
              .dilation = settings.pair("dilation", 1, max_conv_window).value_or(AxisPair{1, 1}),
              .groups = settings.integer("groups", 1, max_conv_extent).value_or(1),
              .contract = product.options.contract,
              .compute = product.options.compute,
              .k_pieces = settings.text("k_pieces") ? product.options.k_pieces : 0} {}

Tensor ConvSettings::tensor(const void* data, DType dtype, const ConvExtents& extents) const {
  if (!is_channels_last) return {data, dtype, extents};
  const std::int64_t row = extents[3] * extents[1];
  return {data, dtype, extents, ConvExtents{extents[2] * row, 1, row, extents[1]}};
}

std::span<const ShapeColumn> conv_keys() {
  using enum ShapeColumn::Kind;
  constexpr std::string_view op = "conv2d";
  // A table of matmuls may well have a column named c or kernel, so it is o that marks one of convolutions.
  static const std::vector<ShapeColumn> keys{
      {"c", whole, op},     {"h", whole, op},      {"w", whole, op},       {"o", extent, op},     {"kernel", pair, op},
      {"stride", pair, op}, {"padding", pair, op}, {"dilation", pair, op}, {"groups", whole, op}, {"layout", word, op}};
  return keys;
}

std::shared_ptr<const Spec> parse_conv(const Settings& settings, std::string_view contract) {
  std::vector<std::string_view> keys{"n"};
  for (const ShapeColumn& column : conv_keys()) keys.push_back(column.key);
  keys.insert(keys.end(), {"dtype", "a_dtype", "b_dtype", "out_dtype", "bias", "compute", "k_pieces"});
  settings.require_known(keys);
  ConvSettings shared(settings, contract);
  const auto extent = [&](std::string_view key) {
    return required(settings, key, settings.integer(key, 1, max_conv_extent));
  };
  const ConvExtents x{extent("n"), extent("c"), extent("h"), extent("w")};
  const AxisPair kernel = required(settings, "kernel", settings.pair("kernel", 1, max_conv_window));
  const ConvExtents weight{extent("o"), x[1] / shared.options.groups, kernel[0], kernel[1]};
  const ConvShape shape = conv_shape(shared.direction, x, weight, shared.options);

  const DType dtype = dtype_setting(settings, "dtype").value_or(DType::f32);
  const auto [first, second] = inputs_of(shared.direction);
  ByConvTensor<DType> dtypes;
  dtypes[first] = dtype_setting(settings, "a_dtype").value_or(dtype);
  dtypes[second] = dtype_setting(settings, "b_dtype").value_or(dtype);
  dtypes[result_of(shared.direction)] = shared.product.output_type(dtypes[first], dtypes[second]);
  if (settings.flag("bias").value_or(false)) shared.options.bias = Tensor(nullptr, dtypes.y, {shape.filters});
  const auto tensor = [&](ConvTensor which) { return shared.tensor(nullptr, dtypes[which], extents_of(shape, which)); };
  return std::make_shared<Conv>(ConvArguments{shared.direction, tensor(ConvTensor::x), tensor(ConvTensor::weight),
                                              tensor(ConvTensor::y), shared.options},
                                shared.is_channels_last);
}

TracedSpec traced_conv(const TracedCall& call, std::string_view contract, bool keeps_host_memory) {
  TracedConv traced(call);
  traced.options.contract = contract.empty() ? traced.arithmetic.asked_contract : std::string(contract);
  traced.options.compute = traced.arithmetic.asked_compute;
  const ConvProblem recorded = problem_of(plan_conv(traced.arguments()));
  const auto spec = std::make_shared<Conv>(traced.arguments(), recorded.layouts.x.order == ConvOrder::channels_last);
  for (const ConvTensor tensor : all_conv_tensors) {
    spec->problem().layouts[tensor].on_host =
        keeps_host_memory && call.find_tensor(traced_name(traced.direction, tensor))->on_host;
  }
  return {spec};
}

}  // namespace samebit::cli
