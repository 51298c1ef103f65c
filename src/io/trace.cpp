#include "io/trace.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "base/number.hpp"
#include "io/host_tensor.hpp"

namespace samebit {
namespace {

constexpr std::array<std::string_view, 3> level_names{"routes", "hashes", "tensors"};

template <class Named>
const Named* find_named(const std::vector<Named>& list, std::string_view name) {
  const auto found = std::ranges::find(list, name, &Named::name);
  return found == list.end() ? nullptr : &*found;
}

}  // namespace

std::string_view name_of(TraceLevel level) { return level_names.at(static_cast<std::size_t>(level)); }

TraceLevel parse_trace_level(std::string_view name) {
  const auto* found = std::ranges::find(level_names, name);
  if (found == level_names.end())
    fail(ErrorKind::bad_input, "unknown level of trace '{}'; use routes, hashes or tensors", name);
  return static_cast<TraceLevel>(found - level_names.begin());
}

TracedSetting TracedSetting::of_real(std::string name, float value) {
  std::array<char, 8> digits{};
  return {Role::real,
          std::move(name),
          {digits.data(), std::to_chars(digits.begin(), digits.end(), bits_of(value), 16).ptr}};
}

float TracedSetting::real() const {
  std::uint32_t bits = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), bits, 16);
  if (role != Role::real || error != std::errc() || end != value.data() + value.size())
    fail(ErrorKind::bad_input, "the setting {} is '{}', which is no f32", name, value);
  return float_of(bits);
}

std::string TracedSetting::text() const { return role == Role::real ? fmt::format("{}", real()) : value; }

const TracedTensor* TracedCall::find_tensor(std::string_view name) const { return find_named(tensors, name); }

const TracedSetting* TracedCall::find_setting(std::string_view name) const { return find_named(settings, name); }

const Tensor& TracedCall::tensor(std::string_view name, bool is_output) const {
  const TracedTensor* found = find_tensor(name);
  if (found == nullptr || found->is_output != is_output)
    fail(ErrorKind::bad_input, "{}: the tensor {} is missing", op, name);
  return found->view;
}

const TracedSetting& TracedCall::setting(std::string_view name) const {
  const TracedSetting* found = find_setting(name);
  if (found == nullptr) fail(ErrorKind::bad_input, "{}: the setting {} is missing", op, name);
  return *found;
}

bool TracedCall::has_contents() const {
  return std::ranges::all_of(tensors, [](const TracedTensor& tensor) { return tensor.contents.has_value(); });
}

std::string TracedCall::text() const {
  std::string list;
  for (const TracedTensor& tensor : tensors) {
    list += fmt::format("{}{}={}{}", list.empty() ? "" : ", ", tensor.name, name_of(tensor.view.dtype()),
                        shape_text(tensor.view.shape()));
  }
  return fmt::format("{}({})", op, list);
}

}  // namespace samebit
