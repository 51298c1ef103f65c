#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "backends/cpu/kernels.hpp"
#include "contract/matmul.hpp"

namespace samebit::cpu {

enum class Family : std::uint8_t {
  packed,     ///< Copies blocks of both operands into the caches, and keeps a tile of sums in registers.
  skinny,     ///< Reads B in place, once, and keeps a square of it in registers for all of A's few rows.
  integer,    ///< The integer-dot contract: reads B in place, and keeps a block of it in registers for 48 rows of A.
  depthwise,  ///< Only for convolutions: a lane is one group, so that tiny groups still fill the vectors.
};

/// A task is a tile of at most m x n outputs, which takes K in steps of k. Spelt `packed-m1536-n512-k256`.
struct Schedule {
  Family family;
  int m, n, k;

  bool operator==(const Schedule&) const = default;
};

// The limits bound each thread's scratch memory.
inline constexpr Schedule largest_packed{Family::packed, 1536, 1024, max_packed_depth};
inline constexpr Schedule largest_skinny{Family::skinny, 48, 4096, 8192};
inline constexpr Schedule largest_integer{Family::integer, 1536, 1024, 32768};
inline constexpr Schedule largest_depthwise{Family::depthwise, 1536, 1024, 256};
/// Matrix-unit blocks must not straddle two steps.
inline constexpr int k_step = 32;

/// Takes `prefix` and a number off the front of `text`, if that is a positive multiple of `step` up to `limit`.
bool take_field(std::string_view& text, std::string_view prefix, int step, int limit, int& value);

std::string name_of(const Schedule& schedule);

/// Nothing unless `name` is the very name of a schedule within the limits.
std::optional<Schedule> parse_schedule(std::string_view name);

/// The floats of a block of B that fills up to half of the second-level cache: a power of two.
int cached_block_floats();

/// Whether the kernels compute out^T = B^T A^T, which has the same products in the same order. Their lanes lie along N,
/// so that suits an output that is narrow, or stored by columns.
bool runs_transposed(const MatmulProblem& problem);

/// Whether rounding to `format` changes some value of `dtype`.
constexpr bool needs_rounding(DType dtype, Format format) {
  // tf32 has the significand of f16 and the range of bf16.
  return format != Format::f32 && format != format_of(dtype) && (format != Format::tf32 || dtype == DType::f32);
}

}  // namespace samebit::cpu
