#include "ops/row_description.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "io/quantities.hpp"
#include "ops/observation.hpp"
#include "ops/row_job.hpp"

namespace samebit {
namespace {

using Kind = RowSettingInfo::Kind;
using Role = TracedSetting::Role;

const RowOpInfo& op_of(const TracedCall& call) {
  const RowOpInfo* op = find_row_op(call.op);
  if (op == nullptr) fail(ErrorKind::internal, "{} is no row op", call.op);
  return *op;
}

TracedSetting traced(const RowSettingInfo& info, double value) {
  const std::string name(info.name);
  if (info.kind == Kind::real) return TracedSetting::of_real(name, static_cast<float>(value));
  const auto number = static_cast<std::int64_t>(value);
  return {Role::text, name, info.kind == Kind::choice ? std::string(info.choices[number]) : std::to_string(number)};
}

double value_of(const RowSettingInfo& info, const TracedSetting& setting) {
  if (info.kind == Kind::real) return setting.real();
  // What is no number is out of every range.
  if (info.kind != Kind::choice) return parse_number<int>(setting.value).value_or(-1);
  const auto found = std::ranges::find(info.choices, setting.value);
  if (found == info.choices.end()) {
    fail(ErrorKind::bad_input, "{} is '{}', and must be one of {}", info.name, setting.value,
         fmt::join(info.choices, ", "));
  }
  return static_cast<double>(found - info.choices.begin());
}

}  // namespace

CallDescription describe_row_op(const RowArguments& arguments, const RowProblem* problem) {
  const RowOpInfo& op = info_of(arguments.op);
  CallDescription call{op.name};
  for (const RowSettingInfo& info : op.settings) {
    call.settings.push_back(traced(info, arguments.settings[info.setting]));
  }
  call.settings.push_back({Role::arithmetic, "contract", std::string(name_of(row_arithmetic.contract))});
  for (const RowTensorInfo& info : op.tensors) {
    const Tensor* tensor = arguments.tensors[info.slot];
    // For an empty output nothing is read, and nothing need be there.
    if (tensor == nullptr || (problem == nullptr && !info.is_output)) continue;
    call.tensors.push_back({.name = std::string(info.name),
                            .view = is_empty(*tensor) ? Tensor(nullptr, tensor->dtype(), tensor->shape()) : *tensor,
                            .is_output = info.is_output,
                            .on_host = problem != nullptr && (*problem)[info.slot].on_host});
  }
  return call;
}

OwnedRowArguments traced_row_op(const TracedCall& call) {
  const RowOpInfo& op = op_of(call);
  OwnedRowArguments arguments(op.op);
  for (const RowSettingInfo& info : op.settings) {
    arguments.settings[info.setting] = value_of(info, call.setting(info.name));
  }
  for (const RowTensorInfo& info : op.tensors) {
    const TracedTensor* tensor = call.find_tensor(info.name);
    if (tensor != nullptr && tensor->is_output == info.is_output) arguments.tensors[info.slot] = tensor->view;
  }
  return arguments;
}

std::optional<int> traced_row_axis(const TracedCall& call, const TracedTensor& tensor) {
  const RowOpInfo& op = op_of(call);
  const auto info = std::ranges::find(op.tensors, tensor.name, &RowTensorInfo::name);
  if (info == op.tensors.end() || info->axes.front() != RowAxis::rows ||
      depends_on_place(op.op, call.find_tensor("positions") != nullptr)) {
    return std::nullopt;
  }
  const int axis = tensor.view.rank() - static_cast<int>(info->axes.size());
  return axis >= 0 && tensor.view.shape()[axis] > 1 ? std::optional(axis) : std::nullopt;
}

}  // namespace samebit
