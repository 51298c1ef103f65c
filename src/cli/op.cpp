#include "cli/op.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "cli/attention_problem.hpp"
#include "cli/conv_problem.hpp"
#include "cli/matmul_problem.hpp"
#include "cli/packed_run.hpp"
#include "cli/row_problem.hpp"

namespace samebit::cli {
namespace {

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> list{{"matmul", parse_matmul, traced_matmul, prepare_matmul_run}};
    list.push_back({"attention", parse_attention, traced_attention, prepare_attention_run});
    for (const ConvDirection direction : all_conv_directions)
      list.push_back({name_of(direction), parse_conv, traced_conv, prepare_conv_run});
    list.push_back({.name = "quantize", .convert = run_quantize});
    list.push_back({.name = "dequantize", .convert = run_dequantize});
    for (const RowOpInfo& op : all_row_ops()) list.push_back({op.name, parse_row_op, traced_row_spec, prepare_row_run});
    return list;
  }();
  return ops;
}

}  // namespace

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(all_ops(), name, &Op::name);
  return found == all_ops().end() ? nullptr : &*found;
}

const Op& op_named(std::string_view name) {
  const Op* op = find_op(name);
  if (op == nullptr) fail(ErrorKind::unsupported, "unknown op '{}'; use one of {}", name, op_names());
  return *op;
}

std::string op_names() {
  std::string names;
  for (const Op& op : all_ops()) names += fmt::format("{}{}", names.empty() ? "" : ", ", op.name);
  return names;
}

std::shared_ptr<const Spec> spec_of(const Settings& problem, std::string_view contract) {
  const Op& op = op_named(problem.op());
  if (op.parse == nullptr) fail(ErrorKind::unsupported, "{0} has no schedules; `samebit run {0}` runs it", op.name);
  return op.parse(problem, contract);
}

std::shared_ptr<const Spec> parse_spec(std::string_view problem, std::string_view contract) {
  return spec_of(parse_problem(problem), contract);
}

std::optional<DType> dtype_setting(const Settings& settings, std::string_view key) {
  const auto index = settings.choice(key, {"f32", "f16", "bf16"});  // In the order of DType.
  return index ? std::optional(static_cast<DType>(*index)) : std::nullopt;
}

}  // namespace samebit::cli
