#pragma once

// What comes before Highway in each file that it compiles once for each instruction set.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "backends/cpu/flushing.hpp"
#include "backends/cpu/kernels.hpp"

// Register tiles are arrays of vectors, which rules out the sets whose vectors have no fixed size. The sets above AVX3
// (the lower bits) add nothing for f32, and Highway 1.0 fails to build when -march=native makes one the baseline.
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
