#pragma once

#include <string>

#include "replay/diff.hpp"
#include "replay/replay.hpp"

// What people read about traces.
namespace samebit::cli {

std::string diff_text(const DiffReport& report);
std::string replay_text(const ReplayReport& report, const std::string& device);
std::string call_text(const TracedCall& call);

}  // namespace samebit::cli
