#include "schedules/row_groups.hpp"

namespace samebit {
namespace {

using ir::Expr;

ir::GlobalRef address_of(const ir::ThreadCode& code, const TensorRow& row, const Expr& col) {
  ir::GlobalRef address = code.global(row.tensor, row.coordinates(col));
  if (row.end) address.ends.back() = min(*row.end, address.ends.back());
  return address;
}

}  // namespace

TensorRow row_at(int tensor, std::vector<Expr> leading) {
  return {tensor, [leading = std::move(leading)](const Expr& col) {
            std::vector<Expr> coordinates = leading;
            coordinates.push_back(col);
            return coordinates;
          }};
}

Groups::Groups(ir::ThreadCode& code, int tensor, int count, const Spread& spread)
    : code_(&code),
      spread_(spread),
      dtype_(code.interface().tensors.at(tensor).dtype),
      width_(std::min(code.interface().tensors[tensor].vector_width(), spread.run)),
      words_(words_of_one(dtype_, width_)),
      registers_(code.registers(code.interface().tensors[tensor].name + "_groups", ir::Type::i32, count * words_)) {}

void Groups::load(const Expr& group, const TensorRow& row, const Expr& col) const {
  code_->repeat("piece", group_size / width_, [&](const Expr& piece) {
    code_->load(registers_.at(group * words_ + piece * (width_ / per_word())),
                address_of(*code_, row, col + spread_.offset_of(piece * width_)), width_ * size_of(dtype_));
  });
}

void Groups::pad(const Expr& group, const Expr& col, const Expr& cols) const {
  const std::uint32_t one = encode(dtype_, float_of(symbolic::sign_word | symbolic::infinity_word));
  const auto padding = static_cast<int>(per_word() == 2 ? one | one << 16 : one);
  code_->repeat("word", words_, [&](const Expr& word) {
    const Expr index = group * words_ + word;
    code_->set(registers_.at(index), select(is_inside(col, word * per_word(), cols).expr, registers_[index], padding));
  });
}

void Groups::replace(const Expr& group, const Element& value) const {
  // Packing rounds, so a value need not be rounded before.
  const auto unrounded = [&](const Expr& index) {
    const Expr expr = value(index).expr;
    return expr->fn == ir::Fn::round && expr->value == static_cast<int>(format_of(dtype_)) ? expr->args[0] : expr;
  };
  code_->repeat("word", words_, [&](const Expr& word) {
    const Expr low = unrounded(word * per_word());
    const Expr high = per_word() == 2 ? unrounded(word * 2 + 1) : ir::real(0);
    code_->set(registers_.at(group * words_ + word), dtype_ == DType::f32 ? as_bits(low) : pack(dtype_, low, high));
  });
}

symbolic::Real Groups::at(const Expr& group, const Expr& index) const {
  const Expr place = group * group_size + index;
  const bool is_loose = dtype_ != DType::f32 && per_word() == 1;
  return symbolic::Real(is_loose ? widen(dtype_, registers_[place]) : registers_.element(dtype_, place));
}

symbolic::Truth Groups::is_inside(const Expr& col, const Expr& index, const Expr& cols) const {
  return {less(col + spread_.offset_of(index & -width_), cols)};
}

ir::Words group_values(ir::ThreadCode& code) { return code.registers("values", ir::Type::f32, group_size); }

Expr stored_form(DType dtype, const symbolic::Real& value) {
  // Packing gives the one NaN by itself.
  return dtype == DType::f32 ? canonical(finished(value).expr) : finished(value).expr;
}

void store_group(ir::ThreadCode& code, const TensorRow& row, const Expr& col, const Groups::Element& value,
                 const Spread& spread) {
  const ir::GlobalTensor& tensor = code.interface().tensors.at(row.tensor);
  const ir::Words values = group_values(code);
  code.repeat("element", group_size,
              [&](const Expr& index) { code.set(values.at(index), stored_form(tensor.dtype, value(index))); });
  const int width = std::min(tensor.vector_width(), spread.run);
  code.repeat("piece", group_size / width, [&](const Expr& piece) {
    std::vector<Expr> run;
    run.reserve(width);
    for (int index = 0; index < width; ++index) run.push_back(values[piece * width + index]);
    code.store(address_of(code, row, col + spread.offset_of(piece * width)), tensor.dtype, run);
  });
}

}  // namespace samebit
