#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "compiler/verify/verify.hpp"

namespace samebit::test {

struct Mutation {
  std::string what;
  std::optional<ir::Op> replacement;
};

/// Removes or alters each wait, fence, barrier and count in turn, and lists the mutants that the verifier accepts and
/// that are not excused.
std::string surviving_mutants(const Verified& verified,
                              const std::function<bool(const Mutation&, const Verified& mutant)>& is_excused,
                              std::span<const decltype(Arguments::scalars)> further_cases = {});

}  // namespace samebit::test
