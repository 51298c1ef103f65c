#pragma once

#include "samebit/device.hpp"
#include "samebit/error.hpp"
#include "samebit/graph_guard.hpp"
#include "samebit/matmul.hpp"
#include "samebit/memory.hpp"
#include "samebit/packed.hpp"
#include "samebit/quantize.hpp"
#include "samebit/schedule.hpp"
#include "samebit/tensor.hpp"
#include "samebit/trace.hpp"
#include "samebit/tuning.hpp"
#include "samebit/variants.hpp"
