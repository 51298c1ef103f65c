#include "backends/cpu/window_matrix.hpp"

#include <algorithm>
#include <utility>

namespace samebit::cpu {
namespace {

// Neighbouring rows or columns that one step leads through. `first` counts from the start of the range.
struct Run {
  int first, count;
  Place step;

  [[nodiscard]] bool moves() const { return count > 1 && (step.h != 0 || step.w != 0); }
  [[nodiscard]] Run part(int begin, int end) const { return {first + begin, end - begin, step}; }
};

// Steps through the runs of a range, with no division after the first.
class RunCursor {
 public:
  RunCursor(const WindowAxis& axis, Range range)
      : digits_(axis.digits()),
        total_(range.count),
        middle_(range.first / std::max<std::int64_t>(digits_[0].extent, 1)),
        skipped_(range.first - middle_ * digits_[0].extent) {
    const std::int64_t slow = middle_ / digits_[1].extent;
    middle_ -= slow * digits_[1].extent;
    line_ = digits_[1].step * middle_ + digits_[2].step * slow;
  }

  [[nodiscard]] bool is_done() const { return done_ == total_; }
  [[nodiscard]] Place place() const { return line_ + digits_[0].step * skipped_; }
  [[nodiscard]] Run run() const {
    return {done_, static_cast<int>(std::min<std::int64_t>(digits_[0].extent - skipped_, total_ - done_)),
            digits_[0].step};
  }

  void advance() {
    done_ += run().count;
    skipped_ = 0;
    line_ = line_ + digits_[1].step;
    if (++middle_ < digits_[1].extent) return;
    line_ = line_ + digits_[1].step * -middle_ + digits_[2].step;
    middle_ = 0;
  }

 private:
  const std::array<Digit, 3>& digits_;
  int total_, done_ = 0;
  std::int64_t middle_, skipped_;
  Place line_;
};

// Calls `visit(corner, rows, cols)` for each run of rows with each run of columns: a matrix with plain strides.
template <class Visit>
void for_each_rectangle(const WindowMatrix& matrix, Range rows, Range cols, const Visit& visit) {
  const RunCursor first_col(matrix.cols, cols);
  for (RunCursor row(matrix.rows, rows); !row.is_done(); row.advance()) {
    for (RunCursor col = first_col; !col.is_done(); col.advance()) {
      visit(matrix.origin + row.place() + col.place(), row.run(), col.run());
    }
  }
}

Block block_at(const WindowMatrix& matrix, const Place& corner, const Run& rows, const Run& cols) {
  return {static_cast<std::byte*>(matrix.data) + corner.offset * size_of(matrix.dtype),
          matrix.dtype,
          rows.step.offset,
          cols.step.offset,
          rows.count,
          cols.count};
}

// The indices of a run that stay inside the plane.
struct Inside {
  int begin, end;

  // Keeps those i for which `at + i * step` lies in [0, extent).
  void keep(std::int64_t at, std::int64_t step, std::int64_t extent) {
    if (step < 0) {
      at = extent - 1 - at;
      step = -step;
    }
    if (at >= extent || at + (end - 1) * step < 0) end = begin;
    if (begin == end) return;
    if (at + (end - 1) * step >= extent) end = std::max(begin, static_cast<int>(ceil_div(extent - at, step)));
    if (at + begin * step < 0) begin = std::min(end, static_cast<int>(ceil_div(-at, step)));
  }
};

class Loader {
 public:
  Loader(const ConvKernels& kernels, const WindowMatrix& matrix, Rows to)
      : kernels_(kernels), matrix_(matrix), to_(to) {}

  // Cuts the padding off along the axis that crosses it. If both do, the lines at the edge are cut along the other.
  void operator()(const Place& corner, const Run& rows, const Run& cols) const {
    const bool cuts_rows = rows.moves() && (!cols.moves() || rows.count >= cols.count);
    const Run& along = cuts_rows ? rows : cols;
    const Run& across = cuts_rows ? cols : rows;
    Inside inside{0, along.count};
    keep_inside(inside, corner, along.step);
    if (across.moves()) keep_inside(inside, corner + across.step * (across.count - 1), along.step);

    const auto with_part = [&](int begin, int end, const auto& act) {
      const Run part = along.part(begin, end);
      if (begin < end) act(corner + along.step * begin, cuts_rows ? part : rows, cuts_rows ? cols : part);
    };
    const auto load_edge = [&](int begin, int end) {
      if (across.moves()) {
        for (int line = begin; line < end; ++line) with_part(line, line + 1, *this);
        return;
      }
      with_part(begin, end, [&](const Place& /*corner*/, const Run& part_rows, const Run& part_cols) {
        kernels_.clear(destination(part_rows, part_cols), part_rows.count, part_cols.count);
      });
    };
    load_edge(0, inside.begin);
    with_part(inside.begin, inside.end, [&](const Place& first, const Run& part_rows, const Run& part_cols) {
      kernels_.widen(block_at(matrix_, first, part_rows, part_cols), destination(part_rows, part_cols));
    });
    load_edge(inside.end, along.count);
  }

 private:
  void keep_inside(Inside& inside, const Place& first, const Place& step) const {
    inside.keep(first.h, step.h, matrix_.height);
    inside.keep(first.w, step.w, matrix_.width);
  }

  [[nodiscard]] Rows destination(const Run& rows, const Run& cols) const {
    return {to_.row(rows.first) + cols.first, to_.pitch};
  }

  const ConvKernels& kernels_;
  const WindowMatrix& matrix_;
  Rows to_;
};

}  // namespace

WindowAxis::WindowAxis(const Digit& fast, const Digit& middle, const Digit& slow) {
  auto last = digits_.begin();
  for (const Digit& digit : {fast, middle, slow}) {
    if (digit.extent == 1) continue;
    if (last->extent == 1) {
      *last = digit;
    } else if (digit.extent == 0 || last->extent == 0) {
      digits_ = {Digit{0}};
      return;
    } else if (digit.step == last->step * last->extent) {
      last->extent *= digit.extent;
    } else {
      *++last = digit;
    }
  }
}

Place WindowAxis::at(std::int64_t index) const { return RunCursor(*this, {index, 1}).place(); }

std::span<const Place> WindowAxis::list(Range range, const Place& origin, Place* to) const {
  for (RunCursor cursor(*this, range); !cursor.is_done(); cursor.advance()) {
    const Run run = cursor.run();
    Place place = origin + cursor.place();
    for (int i = 0; i < run.count; ++i, place = place + run.step) to[run.first + i] = place;
  }
  return {to, to + range.count};
}

WindowMatrix WindowMatrix::transposed() const { return {data, dtype, origin, height, width, cols, rows, groups}; }

WindowMatrix WindowMatrix::of_group(std::int64_t group) const {
  return {data, dtype, origin + groups.at(group), height, width, rows, cols, WindowAxis()};
}

WindowMatrix WindowMatrix::across_groups(std::int64_t col) const {
  return {data, dtype, origin + cols.at(col), height, width, rows, groups, WindowAxis()};
}

void load_windows(const ConvKernels& kernels, const WindowMatrix& matrix, Range rows, Range cols, int width, Rows to) {
  for_each_rectangle(matrix, rows, cols, Loader(kernels, matrix, to));
  if (width > cols.count) kernels.clear({to.data + cols.count, to.pitch}, rows.count, width - cols.count);
}

void store_windows(const ConvKernels& kernels, const WindowMatrix& matrix, Range rows, Range cols, Rows sums,
                   Bias bias) {
  for_each_rectangle(matrix, rows, cols, [&](const Place& corner, const Run& row_run, const Run& col_run) {
    kernels.write({sums.row(row_run.first) + col_run.first, sums.pitch},
                  {bias.values + (bias.by_row ? row_run : col_run).first, bias.by_row},
                  block_at(matrix, corner, row_run, col_run));
  });
}

}  // namespace samebit::cpu
