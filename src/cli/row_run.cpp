#include <algorithm>

#include "base/error.hpp"
#include "cli/row_problem.hpp"
#include "ops/context.hpp"
#include "ops/row_dispatch.hpp"
#include "ops/row_job.hpp"

namespace samebit::cli {
namespace {

Settings pairs_of(const Options& options, const RowOpInfo& op) {
  Names names = setting_names(op);
  if (op.op == RowOp::rms_norm) names.emplace_back("residual_out");
  if (op.op == RowOp::rope_tables) names.insert(names.end(), {"rows", "n"});
  return settings_of(options, names);
}

Inputs inputs_of(const Options& options, const RowOpInfo& op) {
  Names required, optional, all;
  for (const RowTensorInfo& tensor : op.tensors) {
    if (tensor.is_output) continue;
    (tensor.is_optional ? optional : required).push_back(tensor.name);
    all.push_back(tensor.name);
  }
  return load_inputs(options, sources_of(options, required, optional), all);
}

class RowRun final : public Run {
 public:
  RowRun(const Options& options, const RowOpInfo& op)
      : op_(op),
        pairs_(pairs_of(options, op)),
        settings_(row_settings_of(op, pairs_)),
        inputs_(inputs_of(options, op)),
        schedule_(options.schedule) {}

  [[nodiscard]] DType out_dtype() const override {
    const auto x = inputs_.find("x");
    return output_type(first_output(), x == inputs_.end() ? DType::f32 : x->second.dtype, pairs_);
  }

  [[nodiscard]] Result on(const Device& device) const override {
    Backend& backend = context_of(device).backend();
    DeviceMemory memory(backend, op_.name);
    OwnedRowArguments arguments(op_.op);
    arguments.settings = settings_;
    for (const RowTensorInfo& tensor : op_.tensors) {
      const auto input = inputs_.find(tensor.name);
      if (input != inputs_.end()) arguments.tensors[tensor.slot] = memory.upload(input->second);
    }
    const std::vector<std::pair<std::string, Tensor>> outputs = add_outputs(arguments, memory);

    RowOptions options{.schedule = schedule_, .stream = backend.own_stream()};
    RowQuery query(device);
    submit(query, arguments.view(), options);
    if (const std::size_t bytes = query.workspace_bytes(); bytes > 0)
      options.workspace = {memory.allocate(bytes), bytes};
    submit(device, arguments.view(), options);

    Result result{.arithmetic = row_arithmetic};
    for (const auto& [name, tensor] : outputs) result.tensors.emplace_back(name, memory.download(tensor));
    return result;
  }

 private:
  [[nodiscard]] const RowTensorInfo& first_output() const {
    return *std::ranges::find(op_.tensors, true, &RowTensorInfo::is_output);
  }

  /// Whether the inputs fit each other is for the op to say.
  std::vector<std::pair<std::string, Tensor>> add_outputs(OwnedRowArguments& arguments, DeviceMemory& memory) const {
    if (op_.op == RowOp::rope_tables) return {{"out", add_tables(arguments, memory)}};
    const HostTensor& x = inputs_.at("x");
    Shape shape = x.shape;
    if (first_output().axes.size() == 1 && !shape.empty()) shape.pop_back();
    std::vector<std::pair<std::string, Tensor>> outputs{
        {"out", arguments.tensors[RowSlot::out].emplace(memory.output(out_dtype(), shape))}};
    if (pairs_.flag("residual_out").value_or(false)) {
      outputs.emplace_back("residual_out",
                           arguments.tensors[RowSlot::residual_out].emplace(memory.output(x.dtype, shape)));
    }
    return outputs;
  }

  /// One tensor holds cos, then sin.
  Tensor add_tables(OwnedRowArguments& arguments, DeviceMemory& memory) const {
    const Shape table{row_extent(pairs_, "rows", 0), row_extent(pairs_, "n", 2) / 2};
    const Tensor both = memory.output(out_dtype(), {2, table[0], table[1]});
    const auto* cos = static_cast<const std::byte*>(both.data());
    arguments.tensors[RowSlot::cos].emplace(cos, both.dtype(), table);
    arguments.tensors[RowSlot::sin].emplace(cos + table[0] * table[1] * size_of(both.dtype()), both.dtype(), table);
    return both;
  }

  const RowOpInfo& op_;
  Settings pairs_;
  RowSettings settings_;
  Inputs inputs_;
  std::string schedule_;
};

}  // namespace

std::unique_ptr<Run> prepare_row_run(const Options& options) {
  return std::make_unique<RowRun>(options, *find_row_op(options.subject));
}

}  // namespace samebit::cli
