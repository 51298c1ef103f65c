#pragma once

#include <string>

#include "contract/cases/attention_inputs.hpp"
#include "contract/cases/conv_inputs.hpp"
#include "contract/cases/inputs.hpp"

namespace samebit::cases {

/// A line for each contract, operand format, `k_pieces`, epilogue and weight format: its name, and the SHA-256 of its
/// outputs. Then the same for attention, and for each direction of convolution.
std::string contract_hashes(const Matmul& matmul, const Attention& attention, const Conv& conv);

/// Those lines as they were released. They never change.
std::string golden_contract_hashes();

}  // namespace samebit::cases
