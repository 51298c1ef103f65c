#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "contract/matmul.hpp"
#include "device/backend.hpp"
#include "ops/kernel_library.hpp"
#include "ops/kernels.hpp"

namespace samebit {

class MatmulKernels : public Kernels<MatmulProblem, MatmulCall> {
 public:
  /// By default, the problem as one block of no family.
  [[nodiscard]] Work work(const MatmulProblem& problem, std::string_view schedule) const override;
};

using MatmulKernel = MatmulKernels::Kernel;

using CompileMatmul = std::function<Verified(const MatmulProblem&, const Target&, std::string_view schedule)>;

/// Generated kernels if the back end has a target, else the CPU's. The back end and the library must outlive them.
/// If they are `frozen`, `load` takes any toolchain's binary from the cache, and throws rather than compile.
/// `compile` stands in for the shipped builder, and the names that it is given must be no others'.
std::unique_ptr<MatmulKernels> matmul_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache,
                                                  bool frozen, CompileMatmul compile = nullptr);

}  // namespace samebit
