#pragma once

#include <memory>

#include "contract/conv.hpp"
#include "device/backend.hpp"
#include "ops/kernel_library.hpp"
#include "ops/kernels.hpp"

namespace samebit {

class ConvKernels : public Kernels<ConvProblem, ConvCall> {
 public:
  /// By default, the problem as one block of no family.
  [[nodiscard]] Work work(const ConvProblem& problem, std::string_view schedule) const override;
};

using ConvKernel = ConvKernels::Kernel;

/// As `matmul_kernels_for`.
std::unique_ptr<ConvKernels> conv_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache, bool frozen);

}  // namespace samebit
