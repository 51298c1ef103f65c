#include "cli/trace_workload.hpp"

#include <algorithm>

#include "device/overlap.hpp"

namespace samebit::cli {
namespace {

std::string_view kind_of(std::string_view device) { return device.substr(0, device.find(':')); }

}  // namespace

void CallTally::add(const TracedCall& call, std::string_view contract, bool keeps_host_memory) {
  constexpr std::int64_t max_count = 1'000'000'000'000;
  const auto out = std::ranges::find(call.tensors, true, &TracedTensor::is_output);
  const Op* op = find_op(call.op);
  if (op == nullptr || op->from_trace == nullptr || (out != call.tensors.end() && is_empty(out->view))) return;
  const TracedSpec traced = op->from_trace(call, contract, keeps_host_memory);
  if (traced.count == 0) return;
  const auto [place, is_new] = places_.try_emplace(traced.spec->key(), items_.size());
  if (is_new) items_.push_back({.count = 0, .spec = traced.spec});
  std::int64_t& count = items_[place->second].count;
  count = std::min(count + std::min(traced.count, max_count), max_count);
}

std::vector<Item> items_of(TraceReader& trace, const std::string& contract, std::string_view device) {
  CallTally tally;
  while (const std::optional<TracedCall> call = trace.next()) {
    try {
      tally.add(*call, contract, kind_of(call->device) == kind_of(device));
    } catch (const Error& error) {
      fail(error.kind(), "{}: call {}: {}", trace.path().string(), call->index, error.what());
    }
    if (tally.items().size() > max_shape_rows)
      fail_in(trace.path(), "it has over {} different calls, the limit", max_shape_rows);
  }
  if (tally.items().empty()) fail_in(trace.path(), "the trace holds no call with an output to tune");
  return tally.items();
}

}  // namespace samebit::cli
