#pragma once

#include <string>

#include "compiler/verify/verify.hpp"
#include "schedules/shipped.hpp"

namespace samebit::test {

/// Simulates a program for the schedule's kind of problem, with the last panel, step and tile all short. Empty if it
/// gives the reference's bits.
std::string simulated_difference(const Shipped& schedule, const Verified& verified);

}  // namespace samebit::test
