#pragma once

#include "ops/conv_job.hpp"

namespace samebit {

/// Runs every schedule on the same inputs. Then, unless the call sums over the batch, it runs some of the images at
/// other places in batches of other sizes.
Check check_conv(const ConvJob& job, const Progress& progress);

}  // namespace samebit
