#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "cli/op.hpp"
#include "io/shapes_header.hpp"
#include "samebit/attention.hpp"

namespace samebit::cli {

/// What `run --set` and a PROBLEM have in common: `causal`, `window` and `scale`.
AttentionOptions attention_options_of(const Settings& settings, std::string_view contract);

/// The keys of a PROBLEM that matmul lacks, which are also columns of a shapes file.
std::span<const ShapeColumn> attention_keys();

// The members of its `Op`.
std::shared_ptr<const Spec> parse_attention(const Settings& settings, std::string_view contract);
TracedSpec traced_attention(const TracedCall& call, std::string_view contract, bool keeps_host_memory);
std::unique_ptr<Run> prepare_attention_run(const Options& options);

}  // namespace samebit::cli
