#include "schedules/mutations.hpp"

#include <fmt/core.h>

#include "support/programs.hpp"

namespace samebit::test {
namespace {

/// A wait for fewer operations, or a wider barrier, is still right. So only the unsafe direction of those is tried.
std::vector<Mutation> mutations_of(const ir::Op& op) {
  using List = std::vector<Mutation>;
  const auto changed = [](const auto& kind, const char* what, const auto& change) {
    auto copy = kind;
    change(copy);
    return Mutation{what, ir::Op{copy}};
  };
  return std::visit(
      ir::Overloaded{[&](const ir::Wait& kind) -> List {
                       return {{"no wait"}, changed(kind, "one more in flight", [](auto& wait) { ++wait.pending; })};
                     },
                     [](const ir::Commit&) -> List { return {{"no commit"}}; },
                     [](const ir::Fence&) -> List { return {{"no fence"}}; },
                     [](const ir::AwaitEarlierLaunches&) -> List { return {{"no wait for earlier launches"}}; },
                     [](const ir::Advance&) -> List { return {{"a counter that stands still"}}; },
                     [&](const ir::Barrier& kind) -> List {
                       if (kind.scope == ir::Scope::warp) return {{"no warp barrier"}};
                       const ir::Scope narrower = kind.scope == ir::Scope::cluster ? ir::Scope::block : ir::Scope::warp;
                       return {{"no barrier"}, {"a narrower barrier", ir::Op{ir::Barrier{narrower}}}};
                     },
                     [&](const ir::MbarrierInit& kind) -> List {
                       return {{"no initialisation"},
                               changed(kind, "one arrival more", [](auto& init) { ++init.arrivals; }),
                               changed(kind, "one arrival fewer", [](auto& init) { --init.arrivals; })};
                     },
                     [&](const ir::MbarrierArrive& kind) -> List {
                       return {{"no arrival"},
                               changed(kind, "more bytes", [](auto& arrival) { arrival.expected_bytes += 16; }),
                               changed(kind, "fewer bytes", [](auto& arrival) { arrival.expected_bytes -= 16; })};
                     },
                     [&](const ir::MbarrierWait& kind) -> List {
                       return {{"no mbarrier wait"},
                               changed(kind, "the other parity", [](auto& wait) { wait.parity = wait.parity ^ 1; }),
                               changed(kind, "a fixed parity", [](auto& wait) { wait.parity = 0; })};
                     },
                     [&](const ir::For& kind) -> List {
                       if (kind.unrolled) return {};
                       return {changed(kind, "one trip fewer", [](auto& loop) { loop.end = loop.end - 1; })};
                     },
                     [](const auto&) { return List{}; }},
      op.kind);
}

}  // namespace

std::string surviving_mutants(const Verified& verified,
                              const std::function<bool(const Mutation&, const Verified&)>& is_excused,
                              std::span<const decltype(Arguments::scalars)> further_cases) {
  ir::Program original = verified.program();
  const std::vector<Site> sites = sites_of(original);
  std::string survivors;
  int tried = 0;
  for (std::size_t index = 0; index < sites.size(); ++index) {
    for (const Mutation& mutation : mutations_of(sites[index].op())) {
      ir::Program mutant = original;
      const Site site = sites_of(mutant)[index];
      if (mutation.replacement) {
        site.op() = *mutation.replacement;
      } else {
        site.remove();
      }
      ++tried;
      const auto accepted = verify(std::move(mutant), verified.target(), further_cases).verified;
      if (!accepted || is_excused(mutation, *accepted)) continue;
      survivors += fmt::format("op {} with {} is accepted; ", index, mutation.what);
    }
  }
  return tried < 3 ? "there is next to nothing to mutate" : survivors;
}

}  // namespace samebit::test
