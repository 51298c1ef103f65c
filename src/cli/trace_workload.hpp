#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/workload.hpp"
#include "io/trace_reader.hpp"

namespace samebit::cli {

/// Distinct calls with their counts, in the order of their first appearance.
class CallTally {
 public:
  /// Passes over a call that has nothing to tune. The other arguments are those of `Op::from_trace`.
  void add(const TracedCall& call, std::string_view contract, bool keeps_host_memory);
  [[nodiscard]] const std::vector<Item>& items() const { return items_; }

 private:
  std::vector<Item> items_;
  std::map<std::string, std::size_t> places_;
};

/// A trace's distinct calls with their counts, and the layouts that they had. `contract`, unless it is empty, replaces
/// what they asked for. Memory stays on the host only if `device` is of the kind that was recorded.
std::vector<Item> items_of(TraceReader& trace, const std::string& contract, std::string_view device);

}  // namespace samebit::cli
