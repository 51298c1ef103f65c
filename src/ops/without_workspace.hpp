#pragma once

#include <memory>
#include <string>

#include "ops/job.hpp"

namespace samebit {

/// Where a class's winner wants a workspace, the calls that give none are a class of their own.
std::string class_without_workspace(const Job& job);

/// That class: the job, with only the schedules that need no workspace. The job must outlive it.
std::unique_ptr<Subject> subject_without_workspace(const Job& job);

}  // namespace samebit
