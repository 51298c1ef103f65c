#pragma once

#include <memory>
#include <string>

#include "contract/row_ops.hpp"
#include "device/backend.hpp"
#include "ops/kernel_library.hpp"
#include "ops/kernels.hpp"

namespace samebit {

class RowKernels : public Kernels<RowProblem, RowCall> {
 public:
  /// By default, each tensor's bytes, as one block of no family.
  [[nodiscard]] Work work(const RowProblem& problem, std::string_view schedule) const override;
};

using LoadedRowKernel = RowKernels::Kernel;

/// The problems that share a winner. Only the rows go by buckets, as M does for matmul.
std::string row_tuning_class(const RowProblem& problem);

/// As `matmul_kernels_for`.
std::unique_ptr<RowKernels> row_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache, bool frozen);

}  // namespace samebit
