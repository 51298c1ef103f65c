#pragma once

#include <string>
#include <string_view>

#include "cli/op.hpp"
#include "io/shapes_file.hpp"
#include "ops/matmul_spec.hpp"

namespace samebit::cli {

/// What `run --set` and a PROBLEM have in common.
struct MatmulSettings {
  MatmulSettings(const Settings& settings, std::string_view contract);

  /// `out_dtype`, else the operands' type if they share one, else f32.
  [[nodiscard]] DType output_type(DType a, DType b) const;

  bool trans_a;
  bool trans_b;
  std::optional<DType> out_dtype;
  MatmulOptions options;
};

/// The value of `compute`.
std::string_view compute_name(Compute compute);
/// The pairs that spell a product's types in a PROBLEM, each after a comma.
std::string dtypes_text(DType a, DType b, DType out);
/// See `Spec::types`.
std::string operand_types(DType a, DType b, std::optional<WeightFormat> weights, const Arithmetic& arithmetic);

/// The keys of a PROBLEM, which are also the columns of a shapes file.
std::span<const ShapeColumn> matmul_keys();

std::shared_ptr<const Spec> matmul_spec(const MatmulSpec& spec);

// The members of its `Op`.
std::shared_ptr<const Spec> parse_matmul(const Settings& settings, std::string_view contract);
TracedSpec traced_matmul(const TracedCall& call, std::string_view contract, bool keeps_host_memory);
std::unique_ptr<Run> prepare_matmul_run(const Options& options);

}  // namespace samebit::cli
