#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "contract/matmul.hpp"

namespace samebit::cpu {

enum class Family : std::uint8_t {
  packed,   ///< Copies blocks of both operands into the caches, and keeps a tile of sums in registers.
  skinny,   ///< Reads B in place, once, and keeps a square of it in registers for all of A's few rows.
  integer,  ///< The integer-dot contract: reads B in place, and keeps a block of it in registers for 48 rows of A.
};

/// A task is a tile of at most m x n outputs, which takes K in steps of k. Spelt `packed-m1536-n512-k256`.
struct Schedule {
  Family family;
  int m, n, k;

  bool operator==(const Schedule&) const = default;
};

/// Takes `prefix` and a number off the front of `text`, if that is a positive multiple of `step` up to `limit`.
bool take_field(std::string_view& text, std::string_view prefix, int step, int limit, int& value);

std::string name_of(const Schedule& schedule);

/// Nothing unless `name` is the very name of a schedule within the limits.
std::optional<Schedule> parse_schedule(std::string_view name);

/// Whether the kernels compute out^T = B^T A^T, which has the same products in the same order. Their lanes lie along N,
/// so that suits an output that is narrow, or stored by columns.
bool runs_transposed(const MatmulProblem& problem);

/// Whether rounding to `format` changes some value of `dtype`.
constexpr bool needs_rounding(DType dtype, Format format) {
  // tf32 has the significand of f16 and the range of bf16.
  return format != Format::f32 && format != format_of(dtype) && (format != Format::tf32 || dtype == DType::f32);
}

}  // namespace samebit::cpu
