#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "contract/append_kv.hpp"

namespace samebit {

class Context;
class Executable;

/// A context's kernels for `append_kv`. Each problem has one, so there is nothing to route or tune. Safe from many
/// threads.
class AppendKernels {
 public:
  explicit AppendKernels(Context& context) : context_(context) {}

  /// Loads on first use, as far as the mode allows. After that it neither allocates nor waits.
  const Executable& find(const AppendProblem& problem);

 private:
  /// Types, widths of an access, and optional tensors.
  static constexpr std::size_t problem_count = std::size_t{3} * 4 * 16;

  Context& context_;
  std::array<std::atomic<const Executable*>, problem_count> loaded_{};
  std::mutex mutex_;
  std::vector<std::shared_ptr<const Executable>> owned_;
};

}  // namespace samebit
