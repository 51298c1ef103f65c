#include "cli/row_problem.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ops/row_description.hpp"
#include "ops/row_emission.hpp"
#include "ops/row_job.hpp"
#include "schedules/row_ops.hpp"

namespace samebit::cli {
namespace {

using Types = ByKey<RowSlot, std::optional<DType>, row_slot_count>;
using Kind = RowSettingInfo::Kind;

/// The tensor whose type `dtype` gives: x, or the first of the tables that the op writes.
RowSlot main_slot(RowOp op) { return op == RowOp::rope_tables ? RowSlot::cos : RowSlot::x; }

/// The type of a tensor that a PROBLEM has and does not name a type for.
DType usual_type(const RowTensorInfo& tensor, DType dtype) {
  if (tensor.types == RowTypes::integer) return tensor.slot == RowSlot::seeds ? DType::i64 : DType::i32;
  const bool is_table = tensor.axes.back() == RowAxis::pairs;
  if (is_table) return tensor.is_output ? dtype : DType::f32;
  return tensor.types == RowTypes::wide_real || (!tensor.is_output && tensor.axes.back() == RowAxis::rows) ? DType::f32
                                                                                                           : dtype;
}

/// Whether a PROBLEM that does not name the tensor has it. `types` holds those that come before it.
bool is_usual(const RowTensorInfo& tensor, RowOp op, const Types& types, bool draws) {
  if (tensor.slot == RowSlot::residual_out) return types[RowSlot::residual].has_value();
  if (op == RowOp::sample && (tensor.slot == RowSlot::seeds || tensor.slot == RowSlot::positions)) return draws;
  return !tensor.is_optional || tensor.slot == RowSlot::weight || tensor.slot == RowSlot::bias ||
         tensor.slot == RowSlot::positions;
}

std::string_view key_of(const RowTensorInfo& tensor) { return tensor.slot == RowSlot::out ? "out_dtype" : tensor.name; }

/// 0 leaves an optional tensor out, and 1 gives it its usual type.
std::optional<DType> named_type(const Settings& pairs, const RowTensorInfo& tensor, DType usual) {
  const std::string_view key = key_of(tensor);
  if (pairs.text(key) == "1") return usual;
  if (pairs.text(key) == "0" && tensor.is_optional) return std::nullopt;
  if (tensor.types != RowTypes::integer) return dtype_setting(pairs, key);
  return pairs.choice(key, {"i32", "i64"}) == 0 ? DType::i32 : DType::i64;
}

class Rows final : public Spec {
 public:
  /// `recorded` has the layouts of a real call, whose strides the spec cannot spell.
  Rows(const RowOpInfo& op, const RowExtents& extents, const Types& types, const RowSettings& settings,
       const std::optional<RowProblem>& recorded = std::nullopt)
      : op_(op), extents_(extents), types_(types), dense_(op.op) {
    dense_.settings = settings;
    for (const RowTensorInfo& tensor : op.tensors) {
      Shape shape;
      for (const RowAxis axis : tensor.axes) shape.push_back(extents[axis]);
      if (const std::optional<DType> dtype = types[tensor.slot])
        dense_.tensors[tensor.slot].emplace(nullptr, *dtype, shape);
    }
    problem_ = recorded ? *recorded : RowPlan(dense_.view()).problem();
  }

  [[nodiscard]] std::string text() const override {
    const Extents sizes = extents();
    std::string text = fmt::format("{}:rows={},n={}", op_.name, sizes[0].second, sizes[1].second);
    const auto add_if = [&](bool wanted, std::string_view key, const auto& value) {
      if (wanted) text += fmt::format(",{}={}", key, value);
    };
    add_if(op_.op == RowOp::rope, "heads", extents_[RowAxis::heads]);
    add_if(op_.op == RowOp::rope && extents_[RowAxis::pairs] != extents_[RowAxis::cols] / 2, "pairs",
           extents_[RowAxis::pairs]);
    add_if(true, "dtype", name_of(dtype()));
    const bool draws = dense_.settings[RowSetting::temperature] > 0 || types_[RowSlot::temperatures];
    for (const RowTensorInfo& tensor : op_.tensors) {
      const std::optional<DType> type = types_[tensor.slot];
      const bool as_usual = is_usual(tensor, op_.op, types_, draws) ? type == usual_type(tensor, dtype()) : !type;
      add_if(!as_usual && tensor.slot != main_slot(op_.op), key_of(tensor), type ? name_of(*type) : "0");
    }
    for (const RowSettingInfo& setting : op_.settings) {
      const double value = dense_.settings[setting.setting];
      if (setting.kind == Kind::choice) {
        add_if(true, setting.name, setting.choices[static_cast<std::size_t>(value)]);
        continue;
      }
      if (static_cast<float>(value) == static_cast<float>(setting.preset)) continue;
      setting.kind == Kind::real ? add_if(true, setting.name, static_cast<float>(value))
                                 : add_if(true, setting.name, static_cast<std::int64_t>(value));
    }
    return text;
  }
  [[nodiscard]] Extents extents() const override {
    const std::int64_t n = op_.op == RowOp::rope_tables ? 2 * extents_[RowAxis::pairs] : extents_[RowAxis::cols];
    return {{"rows", extents_[batch_axis(op_.op)]}, {"n", n}};
  }
  [[nodiscard]] std::string key() const override {
    return fmt::format("{} {}", extents_[batch_axis(op_.op)], row_tuning_class(problem_));
  }
  [[nodiscard]] std::string types(const Arithmetic& /*arithmetic*/) const override {
    return std::string(name_of(dtype()));
  }

  [[nodiscard]] std::shared_ptr<const Job> job(Context& context) const override {
    require_row_arithmetic(context, op_.op);
    return std::make_shared<RowJob>(context, problem_);
  }

  [[nodiscard]] std::vector<std::string> schedules(const Target& target) const override {
    return gpu_row_schedules(problem_, target);
  }
  [[nodiscard]] Verified compile(const Target& target, std::string_view schedule) const override {
    return compile_gpu_row_op(problem_, target,
                              schedule.empty() ? default_gpu_row_schedule(problem_, target) : schedule);
  }
  [[nodiscard]] Listing listing(const Target& /*target*/, std::string_view schedule) const override {
    return {std::string(gpu_row_family(schedule)), gpu_row_workspace_bytes(problem_, schedule)};
  }
  [[nodiscard]] Emission emission(const Target& target) const override {
    return row_emission(RowPlan(dense_.view()), target);
  }

 private:
  [[nodiscard]] DType dtype() const { return problem_[main_slot(op_.op)].dtype; }

  const RowOpInfo& op_;
  RowExtents extents_;
  Types types_;
  OwnedRowArguments dense_;
  RowProblem problem_;
};

RowExtents extents_of(const RowOpInfo& op, const Settings& pairs) {
  RowExtents extents = RowCall(op.op).extents;
  // A shapes file has the column m.
  if (pairs.text("m") && pairs.text("rows"))
    fail(ErrorKind::bad_input, "{}: m is another name for rows; give one", op.name);
  const std::int64_t rows = extents[batch_axis(op.op)] = row_extent(pairs, pairs.text("m") ? "m" : "rows", 1);
  const bool has_pairs = op.op == RowOp::rope || op.op == RowOp::rope_tables;
  const std::int64_t n = row_extent(pairs, "n", has_pairs ? 2 : 1);
  if (op.op != RowOp::rope_tables) extents[RowAxis::cols] = n;
  if (!has_pairs) return extents;
  extents[RowAxis::pairs] = pairs.integer("pairs", 1, max_extent).value_or(n / 2);
  extents[RowAxis::heads] = pairs.integer("heads", 1, max_extent).value_or(1);
  extents[RowAxis::table_rows] = rows;
  return extents;
}

}  // namespace

Names setting_names(const RowOpInfo& op) {
  Names names;
  for (const RowSettingInfo& setting : op.settings) names.push_back(setting.name);
  names.emplace_back("out_dtype");
  return names;
}

RowSettings row_settings_of(const RowOpInfo& op, const Settings& pairs) {
  RowSettings settings = RowArguments(op.op).settings;
  for (const RowSettingInfo& info : op.settings) {
    if (!pairs.text(info.name)) continue;
    double& value = settings[info.setting];
    if (info.kind == Kind::real) value = pairs.real(info.name).value_or(0);
    if (info.kind == Kind::flag) value = pairs.flag(info.name).value_or(false) ? 1 : 0;
    if (info.kind == Kind::choice) value = static_cast<double>(pairs.choice(info.name, info.choices).value_or(0));
    if (info.kind == Kind::integer) value = static_cast<double>(pairs.integer(info.name, 0, max_extent).value_or(0));
  }
  return settings;
}

DType output_type(const RowTensorInfo& output, DType x, const Settings& pairs) {
  RowTensorInfo as_out = output;
  as_out.slot = RowSlot::out;
  const DType usual = usual_type(output, x);
  return output.types == RowTypes::like_x || !pairs.text("out_dtype")
             ? usual
             : named_type(pairs, as_out, usual).value_or(usual);
}

std::int64_t row_extent(const Settings& pairs, std::string_view key, std::int64_t least) {
  const std::optional<std::int64_t> value = pairs.integer(key, least, max_extent);
  if (!value) fail(ErrorKind::bad_input, "{}: {} is missing; give extents such as rows=16 and n=128", pairs.op(), key);
  return *value;
}

std::shared_ptr<const Spec> parse_row_op(const Settings& pairs, std::string_view /*contract*/) {
  const RowOpInfo& op = *find_row_op(pairs.op());
  Names keys{"rows", "m", "n", "dtype"};
  if (op.op == RowOp::rope) keys.insert(keys.end(), {"heads", "pairs"});
  for (const RowTensorInfo& tensor : op.tensors) {
    if (tensor.slot != main_slot(op.op)) keys.push_back(key_of(tensor));
  }
  for (const RowSettingInfo& setting : op.settings) keys.push_back(setting.name);
  pairs.require_known(keys);

  const RowSettings settings = row_settings_of(op, pairs);
  const DType dtype = dtype_setting(pairs, "dtype").value_or(DType::f32);
  const bool draws = settings[RowSetting::temperature] > 0 || pairs.text("temperatures").value_or("0") != "0";
  Types types;
  for (const RowTensorInfo& tensor : op.tensors) {
    const DType usual = usual_type(tensor, dtype);
    if (pairs.text(key_of(tensor))) {
      types[tensor.slot] = named_type(pairs, tensor, usual);
    } else if (is_usual(tensor, op.op, types, draws)) {
      types[tensor.slot] = usual;
    }
  }
  return std::make_shared<Rows>(op, extents_of(op, pairs), types, settings);
}

TracedSpec traced_row_spec(const TracedCall& call, std::string_view /*contract*/, bool keeps_host_memory) {
  const OwnedRowArguments traced = traced_row_op(call);
  const RowOpInfo& op = info_of(traced.op);
  const RowPlan plan(traced.view());
  RowProblem problem = plan.problem();
  Types types;
  for (const RowTensorInfo& tensor : op.tensors) {
    std::optional<OperandLayout>& layout = problem.tensors[tensor.slot];
    if (!layout) continue;
    types[tensor.slot] = layout->dtype;
    layout->on_host = keeps_host_memory && call.find_tensor(tensor.name)->on_host;
  }
  return {std::make_shared<Rows>(op, problem.extents, types, traced.settings, problem), plan.call_count()};
}

}  // namespace samebit::cli
