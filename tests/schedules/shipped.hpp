#pragma once

#include <string>
#include <vector>

#include "schedules/matmul_space.hpp"

namespace samebit::test {

/// One schedule, with a kind of problem that it is shipped for.
struct Shipped {
  std::string kind;
  MatmulProblem problem;
  const Target* target;
  std::string name;

  [[nodiscard]] std::string text() const { return name + " for " + kind + " on " + std::string(target->name); }
};

/// The whole space of each kind of problem: every type, orientation, alignment, fusion and split that changes the code.
std::vector<Shipped> all_shipped();

/// The first candidates for packed weights under both contracts, for a leading norm, and for dense GEMV.
std::vector<Shipped> all_fused();

/// Of those that differ in numbers alone, the first.
std::vector<Shipped> one_of_each_structure(std::vector<Shipped> shipped = all_shipped());

/// Runs `check` on all cores, and returns what the calls that fail say.
std::vector<std::string> failures_of(const std::vector<Shipped>& schedules, std::string (*check)(const Shipped&));

}  // namespace samebit::test
