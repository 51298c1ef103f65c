#pragma once

#include "ops/attention_job.hpp"

namespace samebit {

/// Runs every schedule on the same random inputs, then some of the queries again as decodes in other batches.
Check check_attention(const AttentionJob& job, const Progress& progress);

}  // namespace samebit
