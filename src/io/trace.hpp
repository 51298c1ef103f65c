#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/digest.hpp"
#include "samebit/tensor.hpp"
#include "samebit/trace.hpp"

// What a trace says of a run. Nothing here knows an op: see docs/traces.md.
namespace samebit {

std::string_view name_of(TraceLevel level);
TraceLevel parse_trace_level(std::string_view name);

struct TracedSetting {
  enum class Role : std::uint8_t {
    arithmetic,  ///< Part of the contract, as it was resolved.
    text,        ///< An input that is no tensor.
    real,        ///< The same for an f32, spelt by its bits so that no floating-point mode can change it.
    request,     ///< What the caller asked for before it was resolved. It is not compared.
  };

  Role role;
  std::string name, value;

  static TracedSetting of_real(std::string name, float value);
  /// Throws unless the value is the bits of an f32.
  [[nodiscard]] float real() const;
  /// The value as people read it.
  [[nodiscard]] std::string text() const;
  bool operator==(const TracedSetting&) const = default;
};

struct TracedTensor {
  std::string name;
  Tensor view;  ///< Its address is one of the process that recorded it.
  bool is_output = false;
  bool on_host = false;            ///< Although the device has memory of its own.
  std::optional<Digest> contents;  ///< Of its elements with the last axis fastest, whatever its strides.
};

/// A schedule's identity.
struct TracedSchedule {
  using Fields = std::vector<std::pair<std::string, std::string>>;

  std::string name;
  Digest digest{};
  std::vector<Fields> kernels;
};

/// One launch of a schedule's kernels.
struct TracedRoute {
  const TracedSchedule* schedule;     ///< Lasts as long as the writer or the reader.
  std::vector<std::uint32_t> blocks;  ///< For each kernel.
  Digest portable, pointers, allocations;
};

struct TracedCall {
  std::int64_t index = 0;  ///< In its trace, from 0.
  std::string op;
  std::string device, device_model;
  std::uint32_t thread = 0;
  bool captured = false;  ///< It went into a graph, so it has no contents.
  std::vector<TracedSetting> settings;
  std::vector<TracedTensor> tensors;
  std::vector<TracedRoute> routes;

  /// Null if there is none of that name.
  [[nodiscard]] const TracedTensor* find_tensor(std::string_view name) const;
  [[nodiscard]] const TracedSetting* find_setting(std::string_view name) const;
  /// These throw if there is none.
  [[nodiscard]] const Tensor& tensor(std::string_view name, bool is_output = false) const;
  [[nodiscard]] const TracedSetting& setting(std::string_view name) const;
  /// Whether every tensor has a hash.
  [[nodiscard]] bool has_contents() const;
  /// `matmul(a=bf16[2, 8], b=bf16[8, 4], out=bf16[2, 4])`
  [[nodiscard]] std::string text() const;
};

}  // namespace samebit
