#pragma once

#include <memory>

#include "contract/attention.hpp"
#include "device/backend.hpp"
#include "ops/kernel_library.hpp"
#include "ops/kernels.hpp"

namespace samebit {

class AttentionKernels : public Kernels<AttentionProblem, AttentionCall> {
 public:
  /// By default, the problem with full caches, as one block of no family.
  [[nodiscard]] Work work(const AttentionProblem& problem, std::string_view schedule) const override;
};

using AttentionKernel = AttentionKernels::Kernel;

/// Whether it has so few queries that reading the cache takes most of its time.
inline bool is_decode(const AttentionShape& shape) { return shape.queries <= 8; }

/// The pairs of a query's head and a key that it sees, with full caches.
double attended_pairs(const AttentionProblem& problem);

/// As `matmul_kernels_for`.
std::unique_ptr<AttentionKernels> attention_kernels_for(Backend& backend, KernelLibrary& library, BinaryCache cache,
                                                        bool frozen);

}  // namespace samebit
