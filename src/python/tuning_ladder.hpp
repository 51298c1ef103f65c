#pragma once

#include <memory>
#include <vector>

#include "ops/job.hpp"

namespace samebit::python {

/// One job for each other class that the same call falls into with a smaller batch, laid out alike.
std::vector<std::shared_ptr<const Job>> smaller_jobs(const Job& job);

}  // namespace samebit::python
