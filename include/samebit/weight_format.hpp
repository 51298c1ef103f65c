#pragma once

#include <cstdint>

namespace samebit {

/// GGUF's block formats, and int8 codes with an f32 scale for each 32. Later releases add more.
enum class WeightFormat : std::uint8_t { q4_0, q4_1, q5_0, q5_1, q8_0, q3_k, q4_k, q5_k, q6_k, int8 };

}  // namespace samebit
