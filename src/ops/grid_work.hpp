#pragma once

#include <cstddef>
#include <string_view>

#include "schedules/matmul.hpp"
#include "tune/roofline.hpp"

namespace samebit {

/// A problem's work as one of the matmul builders' schedules does it.
inline Work on_grid(Work work, std::string_view schedule, const MatmulGrid& grid, std::size_t workspace_bytes) {
  work.family = gpu_matmul_family(schedule);
  work.instructions = grid.instruction;
  work.padded_flops = grid.padded_flops;
  work.blocks = grid.blocks;
  work.kernels = grid.kernels;
  work.bytes += 2 * static_cast<double>(workspace_bytes);
  return work;
}

}  // namespace samebit
