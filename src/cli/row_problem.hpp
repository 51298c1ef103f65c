#pragma once

#include <memory>
#include <string_view>

#include "cli/op.hpp"
#include "cli/run_tools.hpp"
#include "ops/row_plan.hpp"

namespace samebit::cli {

/// The keys of the op's own settings, and `out_dtype`.
Names setting_names(const RowOpInfo& op);

/// The op's presets, but for what the pairs give.
RowSettings row_settings_of(const RowOpInfo& op, const Settings& pairs);

/// `out_dtype` where it applies, else what the op's table says for such an x.
DType output_type(const RowTensorInfo& output, DType x, const Settings& pairs);

/// An extent that must be given.
std::int64_t row_extent(const Settings& pairs, std::string_view key, std::int64_t least);

// The members of each row op's `Op`.
std::shared_ptr<const Spec> parse_row_op(const Settings& pairs, std::string_view contract);
TracedSpec traced_row_spec(const TracedCall& call, std::string_view contract, bool keeps_host_memory);
std::unique_ptr<Run> prepare_row_run(const Options& options);

}  // namespace samebit::cli
