#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/csv.hpp"

namespace samebit {

struct ShapeColumn {
  enum class Kind : std::uint8_t {
    extent,  ///< A whole number that every shape has.
    whole,
    pair,  ///< A whole number, or one for each axis.
    real,
    flag,
    word,
    text,
  };

  std::string_view key;
  Kind kind;
  /// If it is set, the column is read only in rows of that op, and only under a header that has one of its extents.
  std::string_view op;

  /// An op's gradients, whose names begin with its own, have its columns.
  [[nodiscard]] bool is_read_for(std::string_view row_op) const { return row_op.starts_with(op); }
};

/// The row of a shapes file that names its columns.
struct ShapesHeader {
  CsvRow row;
  char separator;
  std::vector<const ShapeColumn*> columns;  ///< For each of its cells; null for one that is not read.
  CsvReader body;
};

/// Finds the header below any title, and the separator that it uses. Throws if there is none, or if it repeats or
/// misspells a column. Columns that it passes over are named in `notes`. It points into `known`.
ShapesHeader find_shapes_header(const FileBytes& text, std::span<const ShapeColumn> known,
                                std::vector<std::string>& notes);

/// Whether some separator splits `line` into several numbers.
bool looks_like_shape(std::string_view line);

}  // namespace samebit
