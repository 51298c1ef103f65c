#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "contract/matmul.hpp"

namespace samebit::cases {

using Matmul = std::function<void(const MatmulCall&)>;

/// Every contract with every operand format that it takes.
std::vector<Arithmetic> all_arithmetic();

/// Random signs and significands, with exponents spread evenly over a window. Below -126 the values are subnormal.
struct Values {
  int least_exponent = -3, greatest_exponent = 1;
  int zeros_per_1024 = 0, non_finite_per_1024 = 0;
};

/// These advance `state`. They use integer arithmetic alone.
std::uint32_t next_random(std::uint64_t& state);
float random_value(const Values& values, std::uint64_t& state);

/// Where a matrix lies in its memory. The default is dense, by rows.
struct Storage {
  DType dtype = DType::f32;
  bool by_column = false;
  int step = 1;          ///< Between the elements of a row (or of a column); may be zero or negative.
  int padding = 0;       ///< Unused elements before the matrix and after each row (or column).
  bool flipped = false;  ///< The rows (or columns) are in descending order.
  bool shared = false;   ///< One matrix serves the whole batch.
};

struct Operand {
  Storage storage;
  Values values;
};

struct Recipe {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  Arithmetic arithmetic;
  Operand a, b, out;
  std::optional<Operand> bias, c;
  bool c_is_out = false;
  float alpha = 1, beta = 0;
  std::uint64_t seed = 0;
  std::optional<WeightFormat> packed;  ///< `b.values` are then its scales and offsets.
  std::optional<Operand> norm;
};

/// A call and its memory. The values come from integer arithmetic alone, so they are the same everywhere.
class Inputs {
 public:
  explicit Inputs(const Recipe& recipe);

  [[nodiscard]] const MatmulCall& call() const { return call_; }

  /// All of the output's memory after a run on a fresh copy of it, the gaps between its elements included.
  [[nodiscard]] std::vector<std::byte> result_of(const Matmul& matmul) const;

 private:
  MatrixView make(const Operand& operand, std::int64_t batch, std::int64_t rows, std::int64_t cols);
  void* make_panels(const Recipe& recipe);

  std::uint64_t state_;
  std::vector<std::vector<std::byte>> memory_;  // The output's is the first.
  MatmulCall call_;
};

}  // namespace samebit::cases
