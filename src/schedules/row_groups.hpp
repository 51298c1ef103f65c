#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/thread_code.hpp"
#include "schedules/expr_numbers.hpp"

namespace samebit {

/// The elements of a row that a thread takes together: 16 bytes of a 16-bit type.
inline constexpr int group_size = 8;

/// Where a group's elements lie: in runs, between which come the runs of the other threads. Accesses are coalesced if a
/// run is one access.
struct Spread {
  int run = group_size;
  int threads = 1;

  /// From the group's first element.
  [[nodiscard]] ir::Expr offset_of(const ir::Expr& index) const {
    return run == group_size ? index : index / run * (threads * run) + index % run;
  }
};

/// One row of a tensor. Accesses are as wide as the tensor's alignment allows, so the row must be its contiguous axis,
/// if it has one.
struct TensorRow {
  int tensor = 0;
  std::function<std::vector<ir::Expr>(const ir::Expr& col)> coordinates;
  std::optional<ir::Expr> end;  ///< Of the last axis, if it is before the tensor's own.
};

/// A row along a tensor's last axis.
TensorRow row_at(int tensor, std::vector<ir::Expr> leading);

/// Groups of a tensor's elements in each thread's registers, as they lie in memory.
class Groups {
 public:
  using Element = std::function<symbolic::Real(const ir::Expr& index)>;

  Groups(ir::ThreadCode& code, int tensor, int count, const Spread& spread = {});
  static int words_of_one(DType dtype, int vector_width) { return size_of(dtype) == 2 && vector_width > 1 ? 4 : 8; }

  /// Elements outside the tensor are zeros.
  void load(const ir::Expr& group, const TensorRow& row, const ir::Expr& col) const;
  /// Makes the elements from `cols` on minus infinity.
  void pad(const ir::Expr& group, const ir::Expr& col, const ir::Expr& cols) const;
  /// The values must be of the tensor's type, and each may use only the element that it replaces.
  void replace(const ir::Expr& group, const Element& value) const;

  [[nodiscard]] symbolic::Real at(const ir::Expr& group, const ir::Expr& index) const;
  /// The test is the same for the elements of one access, so that it is made once.
  [[nodiscard]] symbolic::Truth is_inside(const ir::Expr& col, const ir::Expr& index, const ir::Expr& cols) const;

 private:
  [[nodiscard]] int per_word() const { return group_size / words_; }

  ir::ThreadCode* code_;
  Spread spread_;
  DType dtype_;
  int width_, words_;
  ir::Words registers_;
};

/// Registers for one value of each element of a group.
ir::Words group_values(ir::ThreadCode& code);

/// A result as it is stored: `finished`, and with the one NaN.
ir::Expr stored_form(DType dtype, const symbolic::Real& value);

void store_group(ir::ThreadCode& code, const TensorRow& row, const ir::Expr& col, const Groups::Element& value,
                 const Spread& spread = {});

}  // namespace samebit
