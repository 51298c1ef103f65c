#include "cli/trace_workload.hpp"

#include <algorithm>
#include <map>

#include "device/overlap.hpp"

namespace samebit::cli {
namespace {

std::string_view kind_of(std::string_view device) { return device.substr(0, device.find(':')); }

}  // namespace

std::vector<Item> items_of(TraceReader& trace, const std::string& contract, std::string_view device) {
  constexpr std::int64_t max_count = 1'000'000'000'000;
  std::vector<Item> items;
  std::map<std::string, std::size_t> places;
  while (const std::optional<TracedCall> call = trace.next()) {
    const auto out = std::ranges::find(call->tensors, true, &TracedTensor::is_output);
    const Op* op = find_op(call->op);
    if (op == nullptr || op->from_trace == nullptr || (out != call->tensors.end() && is_empty(out->view))) continue;
    TracedSpec traced;
    try {
      traced = op->from_trace(*call, contract, kind_of(call->device) == kind_of(device));
    } catch (const Error& error) {
      fail(error.kind(), "{}: call {}: {}", trace.path().string(), call->index, error.what());
    }
    if (traced.count == 0) continue;
    const auto [place, is_new] = places.try_emplace(traced.spec->key(), items.size());
    const std::int64_t count = std::min(traced.count, max_count);
    if (is_new) items.push_back({.count = 0, .spec = traced.spec});
    items[place->second].count = std::min(items[place->second].count + count, max_count);
    if (items.size() > max_shape_rows)
      fail_in(trace.path(), "it has over {} different calls, the limit", max_shape_rows);
  }
  if (items.empty()) fail_in(trace.path(), "the trace holds no call with an output to tune");
  return items;
}

}  // namespace samebit::cli
