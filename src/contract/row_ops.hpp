#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "contract/matmul.hpp"
#include "samebit/function.hpp"

// The ops that work on each row by itself, described by one table. Each has one contract, the same on every device.
namespace samebit {

enum class RowOp : std::uint8_t {
  rms_norm,
  layer_norm,
  softmax,
  log_softmax,
  log_prob,
  sum,
  mean,
  silu_mul,
  gelu,
  rope,
  rope_tables,
  sample,
  pointwise,
};
inline constexpr int row_op_count = 13;

inline constexpr int function_count = 14;

/// The extents of a call. Those that an op's tensors do not name are 1.
enum class RowAxis : std::uint8_t { rows, heads, cols, table_rows, pairs };
inline constexpr int row_axis_count = 5;

/// What a tensor is to its op.
enum class RowSlot : std::uint8_t {
  x,
  up,
  weight,
  bias,
  residual,
  tokens,
  cos,
  sin,
  frequencies,
  seeds,
  positions,
  temperatures,
  top_ks,
  top_ps,
  out,
  residual_out,
  factor,
};
inline constexpr int row_slot_count = 17;

enum class RowSetting : std::uint8_t { eps, tanh, interleaved, base, temperature, top_k, top_p, function };
inline constexpr int row_setting_count = 8;

/// An array with a place for each value of an enum.
template <class Key, class Value, int Count>
struct ByKey {
  std::array<Value, Count> values{};

  Value& operator[](Key key) { return values[static_cast<int>(key)]; }
  const Value& operator[](Key key) const { return values[static_cast<int>(key)]; }
  bool operator==(const ByKey&) const = default;
};

enum class RowTypes : std::uint8_t {
  real,       ///< f32, f16 or bf16. An output is by default of the type of x, or f32 if there is no x.
  like_x,     ///< The type of x.
  wide_real,  ///< Any real type; an output is by default f32.
  integer,    ///< i32 or i64; an output is by default i32.
};

struct RowTensorInfo {
  RowSlot slot;
  std::string_view name;
  std::span<const RowAxis> axes;  ///< One to three.
  RowTypes types;
  bool is_output = false;
  bool is_optional = false;
};

struct RowSettingInfo {
  enum class Kind : std::uint8_t { real, integer, flag, choice };

  RowSetting setting;
  std::string_view name;
  Kind kind;
  double preset, minimum, maximum;
  std::span<const std::string_view> choices{};  ///< The name of each value of a `choice`.
};

/// An output may be the very same memory as an input with the same axes and element size. Nothing else may overlap it.
struct RowOpInfo {
  RowOp op;
  std::string_view name;
  std::span<const RowTensorInfo> tensors;  ///< Inputs, then outputs: at most 7. Kernels take them in this order.
  std::span<const RowSettingInfo> settings;
  bool reduces;  ///< A result depends on its whole row.
};

std::span<const RowOpInfo> all_row_ops();
const RowOpInfo& info_of(RowOp op);
/// Null if no row op has this name.
const RowOpInfo* find_row_op(std::string_view name);
std::string_view name_of(RowAxis axis);
std::string_view name_of(Function function);

/// Strides count elements, along the tensor's own axes.
struct RowView {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::array<std::int64_t, 3> strides{};

  [[nodiscard]] std::int64_t offset(std::int64_t first, std::int64_t second = 0, std::int64_t third = 0) const {
    return first * strides[0] + second * strides[1] + third * strides[2];
  }
};

using RowExtents = ByKey<RowAxis, std::int64_t, row_axis_count>;

struct RowCall {
  /// With no tensors, extents of 1 and the op's preset settings.
  explicit RowCall(RowOp kind = RowOp::rms_norm);

  RowOp op;
  RowExtents extents;
  ByKey<RowSlot, std::optional<RowView>, row_slot_count> tensors;
  ByKey<RowSetting, double, row_setting_count> settings;  ///< A real one counts as the nearest f32.

  [[nodiscard]] bool has(RowSlot slot) const { return tensors[slot].has_value(); }
  /// Of a tensor that is present.
  const RowView& operator[](RowSlot slot) const { return *tensors[slot]; }  // NOLINT(*-optional-access)
  [[nodiscard]] float real(RowSetting setting) const { return static_cast<float>(settings[setting]); }
  [[nodiscard]] Function function() const { return static_cast<Function>(settings[RowSetting::function]); }
};

inline constexpr std::int64_t max_vocabulary = 1 << 20;  ///< Of `sample`.

/// Throws, naming the cause, if a tensor is missing or of the wrong type, or a setting or extent is out of range. It
/// looks at no address or stride.
void check_row_call(const RowCall& call);

/// Whether the outputs have no elements, so that there is nothing to run.
bool is_empty(const RowCall& call);

/// What a call's settings decide about its kernel.
struct RowVariant {
  bool tanh = false, interleaved = false;
  bool draws = false, top_k = false, top_p = false;  ///< Some row of `sample` may need it.
  Function function = Function::exp;                 ///< Of `pointwise`.

  bool operator==(const RowVariant&) const = default;
};

/// A call without its addresses, strides and scalars: all that decides which schedules are legal.
struct RowProblem {
  RowOp op = RowOp::rms_norm;
  RowExtents extents;
  /// `along_row` if the last axis is cols or pairs and has a stride of 1; else `neither`.
  ByKey<RowSlot, std::optional<OperandLayout>, row_slot_count> tensors;
  RowVariant variant;

  bool operator==(const RowProblem&) const = default;
  [[nodiscard]] bool has(RowSlot slot) const { return tensors[slot].has_value(); }
  const OperandLayout& operator[](RowSlot slot) const { return *tensors[slot]; }  // NOLINT(*-optional-access)
};

RowProblem problem_of(const RowCall& call);

/// The order of every sum along a row, in two levels. Element i belongs to chunk i / 1024, and there to strand i % 256.
/// Chunk c belongs to strand c % 32 of the row. A strand is an ascending chain from +0, and the strands of a chunk, as
/// those of a row, are added as a balanced tree of neighbours.
inline constexpr int row_chunk = 1024, chunk_strands = 256, row_strands = 32;

/// Writes every output, by the definition. The call's memory is on the host.
void reference_row_op(const RowCall& call);
/// The same for some rows only: of the tables, for rope_tables.
void reference_row_op(const RowCall& call, std::int64_t first_row, std::int64_t rows);

/// An element of an i32 or i64 tensor on the host.
std::int64_t load_integer(const RowView& view, std::int64_t offset);
void store_integer(const RowView& view, std::int64_t offset, std::int64_t value);

}  // namespace samebit
