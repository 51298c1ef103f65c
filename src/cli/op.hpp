#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/commands.hpp"
#include "io/host_tensor.hpp"
#include "io/settings.hpp"
#include "io/trace.hpp"
#include "ops/emitted.hpp"
#include "ops/job.hpp"

// All that the commands know of an op.
namespace samebit::cli {

/// A PROBLEM: shapes, types and settings, with no data and no device.
class Spec {
 public:
  using Extents = std::vector<std::pair<std::string, std::int64_t>>;

  struct Listing {
    std::string family;
    std::size_t workspace_bytes = 0;
  };

  virtual ~Spec() = default;

  /// The PROBLEM that spells it, its contract excepted. The extents come first.
  [[nodiscard]] virtual std::string text() const = 0;
  [[nodiscard]] virtual Extents extents() const = 0;
  /// Equal only for specs that give the same job.
  [[nodiscard]] virtual std::string key() const { return text(); }
  /// `bf16`, `f32 x f16 as tf32`
  [[nodiscard]] virtual std::string types(const Arithmetic& arithmetic) const = 0;

  /// Throws what a call would. It runs the device's probe.
  [[nodiscard]] virtual std::shared_ptr<const Job> job(Context& context) const = 0;

  // For a target, with no device.
  /// The default first.
  [[nodiscard]] virtual std::vector<std::string> schedules(const Target& target) const = 0;
  /// An empty name is the default.
  [[nodiscard]] virtual Verified compile(const Target& target, std::string_view schedule) const = 0;
  /// The schedule must compile.
  [[nodiscard]] virtual Listing listing(const Target& target, std::string_view schedule) const = 0;
  [[nodiscard]] virtual Emission emission(const Target& target) const = 0;
};

/// What one recorded call with an output launches.
struct TracedSpec {
  std::shared_ptr<const Spec> spec;
  std::int64_t count = 1;
};

/// `samebit run`, once its settings and inputs have been read.
class Run {
 public:
  struct Result {
    std::vector<std::pair<std::string, HostTensor>> tensors;  ///< The first is `out`.
    Arithmetic arithmetic;
  };

  virtual ~Run() = default;

  [[nodiscard]] virtual DType out_dtype() const = 0;
  [[nodiscard]] virtual Result on(const Device& device) const = 0;
};

/// An op that has no schedules can only be run, and its other members are null.
struct Op {
  std::string_view name;
  std::shared_ptr<const Spec> (*parse)(const Settings& problem, std::string_view contract);
  /// Keeps the layouts that the call had. `contract`, unless it is empty, replaces what it asked for.
  TracedSpec (*from_trace)(const TracedCall& call, std::string_view contract, bool keeps_host_memory);
  std::unique_ptr<Run> (*prepare_run)(const Options& options);
  /// The whole of `run`, for an op that converts files and uses no device.
  Exit (*convert)(const Options& options) = nullptr;
};

/// Null if there is none of that name.
const Op* find_op(std::string_view name);
/// Throws, listing the ops, if there is none of that name.
const Op& op_named(std::string_view name);
/// `matmul, rms_norm, ...`
std::string op_names();

std::shared_ptr<const Spec> spec_of(const Settings& problem, std::string_view contract);
std::shared_ptr<const Spec> parse_spec(std::string_view problem, std::string_view contract);

/// A real type.
std::optional<DType> dtype_setting(const Settings& settings, std::string_view key);

}  // namespace samebit::cli
