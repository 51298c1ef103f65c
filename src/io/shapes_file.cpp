#include "io/shapes_file.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "io/cell_number.hpp"
#include "io/quantities.hpp"
#include "io/text_file.hpp"

namespace samebit {
namespace {

using Kind = ShapeColumn::Kind;

constexpr std::int64_t max_count = 1'000'000'000'000;
constexpr std::size_t max_notes = 10;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Empty, or what R, pandas, SQL and people write for no value.
bool is_absent(std::string_view cell) {
  return is_one_of(lower_case(cell), {"", "-", "na", "n/a", "nan", "null", "none"});
}

std::optional<std::int64_t> whole_number(std::string_view cell, char decimal_mark) {
  const std::optional<double> number = cell_number(cell, decimal_mark);
  if (!number || std::abs(*number) > 0x1p53 || *number != std::floor(*number)) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

// These three return what they do not understand as it is, for `Settings` to refuse.

std::string real_text(const std::string& cell) {
  const std::optional<double> number = cell_number(cell, '.') ? cell_number(cell, '.') : cell_number(cell, ',');
  return number ? fmt::format("{}", *number) : cell;
}

/// Spreadsheets write truth in their own language, and BLAS writes T and N.
std::string flag_text(const std::string& cell) {
  const std::string word = lower_case(real_text(cell));
  if (is_one_of(word, {"1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero"})) return "1";
  if (is_one_of(word, {"0", "false", "f", "no", "n", "falsch", "faux", "falso"})) return "0";
  return cell;
}

std::string word_text(const std::string& cell) {
  std::string word = lower_case(cell);
  if (constexpr std::string_view torch = "torch."; word.starts_with(torch)) word.erase(0, torch.size());
  if (is_one_of(word, {"fp32", "float32", "float"})) return "f32";
  if (is_one_of(word, {"fp16", "float16", "half"})) return "f16";
  return word == "bfloat16" ? "bf16" : word;
}

class ShapesReader {
 public:
  ShapesReader(const FileBytes& text, std::string_view default_op, std::span<const ShapeColumn> columns)
      : path_(text.path), default_op_(default_op), header_(find_shapes_header(text, columns, shapes_.notes)) {}

  Shapes read() && {
    std::vector<CsvRow> rows;
    while (!header_.body.at_end()) {
      CsvRow row = header_.body.next();
      if (!is_shape(row)) continue;
      if (rows.size() == max_shape_rows) fail_in(path_, "there are more rows than the limit of {}", max_shape_rows);
      require_aligned(row);
      learn_decimal_mark(row);
      rows.push_back(std::move(row));
    }
    if (rows.empty()) fail_in(path_, "there is no shape below the header on line {}", header_.row.line);
    for (const CsvRow& row : rows) {
      try {
        shapes_.rows.push_back(shape_of(row));
      } catch (const Error& error) {
        fail_in(path_, "line {}: {}", row.line, error.what());
      }
    }
    return std::move(shapes_);
  }

 private:
  /// Calls `use(column, cell)` for the row's cells that are read and hold a value.
  template <class Use>
  void for_each_value(const CsvRow& row, const Use& use) const {
    for (std::size_t i = 0; i < std::min(row.cells.size(), header_.columns.size()); ++i) {
      if (header_.columns[i] != nullptr && !is_absent(row.cells[i])) use(*header_.columns[i], row.cells[i]);
    }
  }

  void note(std::size_t line, const std::string& text) {
    if (shapes_.notes.size() < max_notes) shapes_.notes.push_back(fmt::format("line {}: {}", line, text));
    if (shapes_.notes.size() == max_notes) shapes_.notes.emplace_back("further notes are left out");
  }

  /// It is not if it is blank, a ruled line, the header again (in joined files), a total or a heading.
  bool is_shape(const CsvRow& row) {
    const auto has_content = [](const std::string& cell) {
      return cell.find_first_not_of("-=:+") != std::string::npos;
    };
    const auto first = std::ranges::find_if(row.cells, has_content);
    if (first == row.cells.end() || row.cells == header_.row.cells) return false;
    bool names_op = false;
    for_each_value(row, [&](const ShapeColumn& column, const std::string& cell) {
      names_op |= column.key == "op" && lower_case(cell) == default_op_;
    });
    if (names_op) return true;
    const std::string words = lower_case(*first);
    const bool is_total = is_one_of(words, {"total", "total:", "totals", "grand total", "sum"});
    const bool is_heading =
        std::ranges::count_if(row.cells, has_content) == 1 && !looks_like_shape(words) && !cell_number(words, '.');
    if (!is_total && !is_heading) return true;
    note(row.line, fmt::format("skipping '{}', which is not a shape", first->substr(0, 60)));
    return false;
  }

  /// A separator inside a value moves every later cell to the wrong column.
  void require_aligned(const CsvRow& row) const {
    if (row.cells.size() > header_.columns.size()) {
      fail_in(path_, "line {}: it has {} cells and the header has {}; put a value that holds a '{}' in quotes",
              row.line, row.cells.size(), header_.columns.size(), header_.separator);
    }
    if (row.cells.size() == 1 && looks_like_shape(row.cells.front())) {
      fail_in(path_, "line {}: its cells are not separated by '{}', as the header's are", row.line, header_.separator);
    }
    for (std::size_t i = 1; i < row.cells.size() && header_.separator == ','; ++i) {
      const std::string& cell = row.cells[i];
      if (cell.size() == 3 && cell.starts_with('0') && parse_number<int>(cell) && header_.columns[i - 1] != nullptr &&
          parse_number<int>(row.cells[i - 1]) && !row.cells[i - 1].starts_with('0')) {
        fail_in(path_, "line {0}: {1},{2} is two cells; write {1}{2} if it is one number, and else drop the leading 0",
                row.line, row.cells[i - 1], cell);
      }
    }
  }

  void learn_decimal_mark(const CsvRow& row) {
    for_each_value(row, [&](const ShapeColumn& column, const std::string& cell) {
      if (column.kind == Kind::word || column.kind == Kind::text || column.kind == Kind::pair) return;
      const auto fits = [&](char mark) {
        return column.kind == Kind::real ? cell_number(cell, mark).has_value() : whole_number(cell, mark).has_value();
      };
      if (fits('.') != fits(',')) decimal_marks_.insert(fits('.') ? '.' : ',');
    });
  }

  /// `4,096` can only be one whole number. `1,000` can be two, and the rest of the file has to tell.
  std::string whole_text(std::size_t line, std::string_view key, const std::string& cell) {
    const std::optional<std::int64_t> with_point = whole_number(cell, '.');
    const std::optional<std::int64_t> with_comma = whole_number(cell, ',');
    std::optional<std::int64_t> number = with_point ? with_point : with_comma;
    if (!number) return cell;
    if (with_point && with_comma && with_point != with_comma) {
      // Where commas separate cells, they are not the decimal mark.
      const bool usual = decimal_marks_.empty() && header_.separator == ',' && cell.find(',') != std::string::npos;
      if (decimal_marks_.size() != 1 && !usual) {
        fail(ErrorKind::bad_input, "{} is '{}', which may mean {} or {}; write it with digits alone", key, cell,
             *with_point, *with_comma);
      }
      if (decimal_marks_.contains(',')) number = with_comma;
    }
    // A spreadsheet shows 128256 as 1.28E+05, and a count of 2.125 may be an average.
    const bool rounded = cell.find_first_of("eE") != std::string::npos && *number % 10 == 0;
    if (rounded || (!with_point && cell.find(',') == std::string::npos)) {
      note(line, fmt::format("reading {} '{}' as {}", key, cell, *number));
    }
    return std::to_string(*number);
  }

  std::string value_text(std::size_t line, const ShapeColumn& column, const std::string& cell) {
    if (column.kind == Kind::real) return real_text(cell);
    if (column.kind == Kind::pair && parse_axis_pair(cell)) return cell;
    if (column.kind == Kind::flag) return flag_text(cell);
    return column.kind == Kind::word ? word_text(cell) : whole_text(line, column.key, cell);
  }

  ShapeRow shape_of(const CsvRow& row) {
    std::string op(default_op_);
    for_each_value(row, [&](const ShapeColumn& column, const std::string& cell) {
      if (column.key == "op") op = lower_case(cell);
    });
    ShapeRow shape{row.line, "", 1, Settings(op)};
    Settings counts(op);
    for_each_value(row, [&](const ShapeColumn& column, const std::string& cell) {
      if (column.key == "name") {
        shape.name += (shape.name.empty() ? "" : " ") + cell;
      } else if (column.key != "op" && column.is_read_for(op)) {
        (column.key == "count" ? counts : shape.problem)
            .add(fmt::format("{}={}", column.key, value_text(row.line, column, cell)));
      }
    });
    shape.count = counts.integer("count", 1, max_count).value_or(1);
    for (const ShapeColumn* column : header_.columns) {
      if (column != nullptr && column->kind == Kind::extent && op == (column->op.empty() ? default_op_ : column->op) &&
          !shape.problem.text(column->key)) {
        fail(ErrorKind::bad_input, "the column {} has no value", column->key);
      }
    }
    return shape;
  }

  std::filesystem::path path_;
  std::string_view default_op_;
  Shapes shapes_;
  ShapesHeader header_;
  std::set<char> decimal_marks_;  ///< Those that some cell needs.
};

}  // namespace

Shapes read_shapes(const FileBytes& file, std::string_view default_op, std::span<const ShapeColumn> keys) {
  if (is_one_of(extension_of(file.path), {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}) &&
      (file.data.starts_with("PK\x03\x04") || file.data.starts_with("\xD0\xCF\x11\xE0"))) {
    fail(ErrorKind::unsupported, "{}: a workbook is not read; save the sheet as CSV", file.path.string());
  }
  refuse_foreign_format(file);
  std::vector<ShapeColumn> columns{{"op", Kind::word}, {"count", Kind::whole}, {"name", Kind::text}};
  columns.insert(columns.end(), keys.begin(), keys.end());
  return ShapesReader(as_utf8(file, max_shapes_bytes), default_op, columns).read();
}

}  // namespace samebit
