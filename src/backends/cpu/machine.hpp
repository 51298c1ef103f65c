#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "backends/cpu/kernels.hpp"

namespace samebit {
struct AttentionCall;
struct ConvCall;
}  // namespace samebit

namespace samebit::cpu {

/// What a call runs on. None of it changes a bit, and the tests vary all of it to show that.
struct Machine {
  const Kernels* kernels;
  int threads;
  /// A thread is woken only for at least this many multiply-adds, about ten microseconds' worth.
  std::int64_t least_work_per_thread = 1 << 19;
  /// A leading norm and the integer-dot contract prepare about this many bytes of A at a time, and at least one row.
  /// Split attention keeps as many bytes of segments, and a split convolution at most as many of sums.
  std::int64_t prepared_bytes = 8 << 20;

  /// For items that each take as long as so many multiply-adds. Reals would raise the caller's inexact flag.
  [[nodiscard]] int threads_for(std::int64_t items, std::int64_t work_of_each) const {
    constexpr std::int64_t plenty = 1 << 30;
    const std::int64_t work = std::min(items, plenty) * std::min(work_of_each, plenty);
    return static_cast<int>(std::clamp<std::int64_t>(work / least_work_per_thread, 1, threads));
  }
};

/// The fastest kernels, and `count_threads` as it was at the first call.
const Machine& this_machine();

struct CacheSizes {
  std::size_t second_level, last_level;
};

/// In bytes; typical sizes where the system does not tell.
const CacheSizes& cache_sizes();

std::string processor_model();

/// `cpu_matmul`, on a machine of the caller's choice.
void matmul_on(const Machine& machine, const MatmulCall& call, std::string_view schedule);

/// `cpu_row_op` likewise, with a schedule or with that machine's default.
void row_op_on(const Machine& machine, const RowCall& call, std::string_view schedule);
void row_op_on(const Machine& machine, const RowCall& call);

/// `cpu_attention` likewise.
void attention_on(const Machine& machine, const AttentionCall& call, std::string_view schedule);

/// `cpu_conv` likewise.
void conv_on(const Machine& machine, const ConvCall& call, std::string_view schedule);

}  // namespace samebit::cpu
