#pragma once

#include "backends/cpu/machine.hpp"

// What happens to A once for a call, before the tiles read it. The results lie in the calling thread's scratch memory.
namespace samebit::cpu {

/// Of the scratch memory that the functions below take.
std::int64_t prepared_bytes_per_row(const MatmulCall& call);

/// The call with its leading norm, if it has one, already applied to A.
MatmulCall normalised(const Machine& machine, MatmulCall call);

/// The rows of the whole batch, filled with zeros up to whole panels.
QuantisedRows quantised(const Machine& machine, const MatmulCall& call, WeightFormat format);

}  // namespace samebit::cpu
