#include "replay/element_difference.hpp"

#include "base/number.hpp"

namespace samebit {

std::string ElementDifference::text(std::string_view first_place, std::string_view second_place) const {
  const auto value = [&](std::uint64_t bits) {
    const int unused = 64 - 8 * size_of(dtype);
    const std::string number = is_real(dtype) ? fmt::format("{}", decode(dtype, static_cast<std::uint32_t>(bits)))
                                              : std::to_string(static_cast<std::int64_t>(bits << unused) >> unused);
    return fmt::format("{:#0{}x} ({})", bits, 2 + 2 * size_of(dtype), number);
  };
  return fmt::format("{}{} is {} {} and {} {}; {} of {} elements differ", tensor, shape_text(index), value(first_bits),
                     first_place, value(second_bits), second_place, differing, compared);
}

std::optional<ElementDifference> compare_elements(std::string_view name, const Tensor& shape, std::string_view first,
                                                  std::string_view second) {
  if (first == second) return std::nullopt;
  const std::size_t size = size_of(shape.dtype());
  ElementDifference found{
      std::string(name), shape.dtype(), Shape(shape.rank()), 0, 0, 0, static_cast<std::int64_t>(first.size() / size)};
  for (std::int64_t element = 0; element < found.compared; ++element) {
    const std::string_view ours = first.substr(element * size, size), theirs = second.substr(element * size, size);
    if (ours == theirs || found.differing++ > 0) continue;
    found.first_bits = little_endian(ours);
    found.second_bits = little_endian(theirs);
    std::int64_t rest = element;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      found.index[axis] = rest % shape.shape()[axis];
      rest /= shape.shape()[axis];
    }
  }
  return found;
}

}  // namespace samebit
