#include "io/shapes_header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "io/cell_number.hpp"
#include "io/quantities.hpp"

namespace samebit {
namespace {

constexpr std::string_view separators = ",;\t|";
constexpr std::size_t max_title_lines = 100;
constexpr std::size_t max_header_bytes = 65536;
constexpr std::string_view example = "op,m,n,k,dtype,count";

/// What is compared of a heading: `Trans B`, `transB` and `trans_b (0 or 1)` are the same.
std::string folded(std::string_view heading) {
  std::string text = lower_case(heading.substr(0, heading.find_first_of("([")));
  std::erase_if(text, [](char c) { return std::string_view(" _-.:#*'`\r\n").find(c) != std::string_view::npos; });
  for (std::size_t at = 0; (at = text.find("\u00A0")) != std::string::npos;) text.erase(at, 2);
  return text == "layer" || text == "layers" || text == "label" ? "name" : text;
}

const ShapeColumn* column_named(std::string_view heading, std::span<const ShapeColumn> known) {
  constexpr std::size_t longest = 200;
  if (heading.empty() || heading.size() > longest) return nullptr;
  const std::string name = folded(heading);
  const auto found = std::ranges::find_if(known, [&](const ShapeColumn& column) { return folded(column.key) == name; });
  return found == known.end() ? nullptr : &*found;
}

/// Letters to insert, delete, change or swap with a neighbour.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

/// Whether the header has an extent of an op that is not the default one.
bool has_extent_of(std::string_view op, const ShapesHeader& header) {
  return std::ranges::any_of(header.columns, [&](const ShapeColumn* column) {
    return column != nullptr && column->kind == ShapeColumn::Kind::extent && !column->op.empty() && column->op == op;
  });
}

bool applies(const ShapeColumn& column, const ShapesHeader& header) {
  return column.op.empty() || has_extent_of(column.op, header);
}

/// The absent column that `heading` is a slip for, if there is one.
const ShapeColumn* misspelt(std::string_view heading, const ShapesHeader& header, std::span<const ShapeColumn> known) {
  constexpr std::size_t longest = 32;
  if (heading.size() > longest) return nullptr;
  const std::string name = folded(heading);
  for (const std::size_t slips : {1, 2}) {
    for (const ShapeColumn& column : known) {
      if (column.kind == ShapeColumn::Kind::text || !applies(column, header)) continue;
      const std::string key = folded(column.key);
      const bool near = key.size() > 3 * slips && edit_distance(name, key) <= slips;
      if (near && std::ranges::count(header.columns, &column) == 0) return &column;
    }
  }
  return nullptr;
}

/// Those of the default op, unless the header has another's.
std::vector<std::string_view> missing_extents(const ShapesHeader& header, std::span<const ShapeColumn> known) {
  std::vector<std::string_view> keys;
  for (const ShapeColumn& column : known) {
    if (has_extent_of(column.op, header)) return {};
    if (column.kind == ShapeColumn::Kind::extent && column.op.empty() &&
        std::ranges::count(header.columns, &column) == 0) {
      keys.push_back(column.key);
    }
  }
  return keys;
}

std::size_t known_columns(const ShapesHeader& header) {
  return header.columns.size() - std::ranges::count(header.columns, nullptr);
}

std::optional<ShapesHeader> read_as_header(const FileBytes& text, std::size_t line, char separator,
                                           std::span<const ShapeColumn> known) try {
  // A title's stray quote must not make each attempt read the whole file.
  CsvReader(text.part(0, max_header_bytes), separator).next();
  ShapesHeader header{.separator = separator, .body = CsvReader(text, separator, line)};
  header.row = header.body.next();
  for (const std::string& cell : header.row.cells) header.columns.push_back(column_named(cell, known));
  for (const ShapeColumn*& column : header.columns) {
    if (column != nullptr && !applies(*column, header)) column = nullptr;
  }
  return header;
} catch (const Error&) {
  return std::nullopt;
}

/// The line and separator that name the most columns; of equals, the first.
std::optional<ShapesHeader> best_header(const FileBytes& text, std::string_view choices,
                                        std::span<const ShapeColumn> known) {
  std::optional<ShapesHeader> best;
  const auto merit = [&](const ShapesHeader& header) {
    return std::pair(missing_extents(header, known).empty(), known_columns(header));
  };
  FileBytes rest = text;
  for (std::size_t line = 1; line <= max_title_lines + 1 && !rest.data.empty(); ++line) {
    const std::string_view first = rest.data.substr(0, line_length(rest.data));
    if (best && merit(*best).first && looks_like_shape(first)) break;
    for (const char separator : choices) {
      std::optional<ShapesHeader> header = read_as_header(rest, line, separator, known);
      if (header && known_columns(*header) >= 2 && (!best || merit(*header) > merit(*best))) best = std::move(header);
    }
    rest = rest.part(first.size());
  }
  return best;
}

void refuse_shapes_above(const ShapesHeader& header, const FileBytes& text) {
  std::string_view rest = text.data;
  for (std::size_t line = 1; line < header.row.line; ++line) {
    if (!rest.starts_with('#') && looks_like_shape(rest.substr(0, line_length(rest)))) {
      fail_in(text.path,
              "line {}: this looks like a shape, but the header comes later, on line {}; put the header first", line,
              header.row.line);
    }
    rest.remove_prefix(line_length(rest));
  }
}

void check_columns(const ShapesHeader& header, const FileBytes& text, std::span<const ShapeColumn> known,
                   std::vector<std::string>& notes) {
  const std::size_t line = header.row.line;
  if (const auto missing = missing_extents(header, known); !missing.empty()) {
    fail_in(text.path, "line {}: the header has no column {}; write one like {}", line, fmt::join(missing, " or "),
            example);
  }
  std::vector<std::string_view> ignored;
  for (std::size_t i = 0; i < header.columns.size(); ++i) {
    const std::string& heading = header.row.cells[i];
    if (const ShapeColumn* column = header.columns[i]) {
      if (column->kind != ShapeColumn::Kind::text && std::ranges::count(header.columns, column) > 1) {
        fail_in(text.path, "line {}: the column {} is there twice; remove one", line, column->key);
      }
    } else if (const ShapeColumn* meant = misspelt(heading, header, known)) {
      fail_in(text.path,
              "line {}: unknown column '{}'; write {} if that is meant, and else give it a less similar name", line,
              heading, meant->key);
    } else if (const std::string name = lower_case(heading);
               !name.empty() && !name.starts_with("note") && !name.starts_with("comment")) {
      ignored.emplace_back(heading);
    }
  }
  if (!ignored.empty()) {
    notes.push_back(fmt::format("line {}: ignoring the unknown column{} '{}'", line, ignored.size() > 1 ? "s" : "",
                                fmt::join(ignored, "', '")));
  }
}

}  // namespace

bool looks_like_shape(std::string_view line) {
  return std::ranges::any_of(separators, [&](char separator) {
    std::size_t numbers = 0;
    for (std::string_view rest = line.substr(0, max_header_bytes); !rest.empty();) {
      const std::size_t length = std::min(rest.find(separator), rest.size());
      std::string cell(trimmed(rest.substr(0, length)));
      std::erase(cell, '"');
      numbers += cell_number(cell, '.') || cell_number(cell, ',') ? 1 : 0;
      rest.remove_prefix(std::min(length + 1, rest.size()));
    }
    return numbers >= 3;
  });
}

ShapesHeader find_shapes_header(const FileBytes& text, std::span<const ShapeColumn> known,
                                std::vector<std::string>& notes) {
  // Excel's `sep=;` line names the separator, which may be none of the usual ones.
  std::string first_line = lower_case(text.data.substr(0, line_length(text.data.substr(0, 16))));
  std::erase(first_line, '"');
  const std::string named = first_line.starts_with("sep=") ? first_line.substr(4, 1) : "";
  std::optional<ShapesHeader> header = best_header(text, named + std::string(separators), known);
  // Spaces come last, since they would split any title.
  if (!header) header = best_header(text, " ", known);
  if (!header) {
    fail_in(text.path, "a shapes file needs a header like {}, and there is none in its first {} lines", example,
            max_title_lines + 1);
  }
  refuse_shapes_above(*header, text);
  check_columns(*header, text, known, notes);
  return std::move(*header);
}

}  // namespace samebit
