#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "cli/matmul_problem.hpp"
#include "contract/conv.hpp"

namespace samebit::cli {

/// What `run --set` and a PROBLEM have in common.
struct ConvSettings {
  /// The settings' op must be one of the three.
  ConvSettings(const Settings& settings, std::string_view contract);

  /// Dense, in the layout that was set.
  [[nodiscard]] Tensor tensor(const void* data, DType dtype, const ConvExtents& extents) const;

  ConvDirection direction;
  bool is_channels_last;
  MatmulSettings product;  ///< For the type of the result.
  ConvOptions options;
};

/// The keys of a PROBLEM that matmul lacks, which are also columns of a shapes file.
std::span<const ShapeColumn> conv_keys();

// The members of each direction's `Op`.
std::shared_ptr<const Spec> parse_conv(const Settings& settings, std::string_view contract);
TracedSpec traced_conv(const TracedCall& call, std::string_view contract, bool keeps_host_memory);
std::unique_ptr<Run> prepare_conv_run(const Options& options);

}  // namespace samebit::cli
