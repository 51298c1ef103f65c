#include "ops/row_description.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/quantities.hpp"
#include "ops/observation.hpp"
#include "ops/row_job.hpp"

namespace samebit {
namespace {

using Role = TracedSetting::Role;

const RowOpInfo& op_of(const TracedCall& call) {
  const RowOpInfo* op = find_row_op(call.op);
  if (op == nullptr) fail(ErrorKind::internal, "{} is no row op", call.op);
  return *op;
}

}  // namespace

CallDescription describe_row_op(const RowArguments& arguments, const RowProblem* problem) {
  const RowOpInfo& op = info_of(arguments.op);
  CallDescription call{op.name};
  for (const RowSettingInfo& info : op.settings) {
    const double value = arguments.settings[info.setting];
    const std::string name(info.name);
    call.settings.push_back(info.kind == RowSettingInfo::Kind::real
                                ? TracedSetting::of_real(name, static_cast<float>(value))
                                : TracedSetting{Role::text, name, std::to_string(static_cast<std::int64_t>(value))});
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
    const TracedSetting& setting = call.setting(info.name);
    const bool is_real = info.kind == RowSettingInfo::Kind::real;
    // What is no number is out of every range.
    arguments.settings[info.setting] = is_real ? double{setting.real()} : parse_number<int>(setting.value).value_or(-1);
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
