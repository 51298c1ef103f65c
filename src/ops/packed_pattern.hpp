#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "contract/packed_panels.hpp"
#include "device/backend.hpp"
#include "tune/deadline.hpp"

namespace samebit {

/// Random packed weights [n, k] for trials. Their rows repeat, so that the host makes and keeps only a few megabytes.
class PackedPattern {
 public:
  enum class Kind : std::uint8_t {
    ordinary,    ///< In a few rows, the last block undoes a huge first one.
    tiny,        ///< Every other row has subnormal scales, or nearly so.
    cancelling,  ///< The second `half` of each row undoes the first.
  };

  PackedPattern(WeightFormat format, std::int64_t n, std::int64_t k, Kind kind);

  /// The most whole blocks that fit twice in `k`; all of it if that is one block.
  static std::int64_t half(WeightFormat format, std::int64_t k);
  /// Ordinary rows that have a huge first block. They are few, because their large terms drown out the rest.
  static std::vector<std::int64_t> sensitive_rows(WeightFormat format, std::int64_t n, std::int64_t k);

  /// Writes the panels of all the rows. Returns false if the deadline passed first.
  bool upload(Backend& backend, std::byte* to, const Deadline& deadline) const;
  /// The panels of a smaller weight that has just these rows.
  [[nodiscard]] std::vector<std::uint32_t> gather(std::span<const std::int64_t> rows) const;

 private:
  std::int64_t n_;
  QuantizedWeight period_;  ///< The first rows.
};

}  // namespace samebit
