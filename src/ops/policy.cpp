#include "ops/policy.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "tune/options.hpp"

namespace samebit {
namespace {

Mode mode_of_environment() {
  const char* value = std::getenv("SAMEBIT_MODE");
  const std::string_view name = value == nullptr ? "" : value;
  if (name.empty() || name == "off") return Mode::off;
  if (name == "first_use" || name == "first-use") return Mode::first_use;
  if (name == "frozen") return Mode::frozen;
  fail(ErrorKind::bad_input, "SAMEBIT_MODE is '{}'; use off, first_use or frozen", name);
}

constexpr std::string_view no_tf32 = "no-tf32";

constexpr std::string_view int_dot = "int-dot";
constexpr unsigned name_count = all_contracts.size() + 1;

std::string_view name_at(unsigned index) {
  return index < all_contracts.size() ? name_of(all_contracts[index]) : int_dot;
}

std::string names_outside(unsigned refused) {
  std::string names;
  for (unsigned index = 0; index < name_count; ++index) {
    if ((refused >> index & 1U) == 0) names += fmt::format("{}{}", names.empty() ? "" : ",", name_at(index));
  }
  return names;
}

ContractPolicy contracts_of(const DeviceOptions& options) {
  const char* variable = std::getenv("SAMEBIT_CONTRACTS");
  if (!options.contracts.empty()) return ContractPolicy(options.contracts);
  return variable == nullptr || *variable == '\0' ? ContractPolicy() : ContractPolicy(variable);
}

}  // namespace

ContractPolicy::ContractPolicy(std::string_view text) {
  constexpr unsigned every = (1U << name_count) - 1;
  unsigned named = 0;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    std::string_view word = text.substr(begin, end - begin);
    begin = end + 1;
    while (word.starts_with(' ')) word.remove_prefix(1);
    while (word.ends_with(' ')) word.remove_suffix(1);
    unsigned index = 0;
    while (index < name_count && name_at(index) != word) ++index;
    if (index < name_count) {
      named |= 1U << index;
    } else if (word == "all") {
      named = every;
    } else if (word == no_tf32) {
      allows_tf32_ = false;
    } else {
      fail(ErrorKind::bad_input, "the policy of contracts '{}' holds '{}'; use any of all,{},{} with commas between",
           text, word, names_outside(0), no_tf32);
    }
  }
  refused_ = named == 0 ? 0 : every & ~named;
}

void ContractPolicy::require(std::string_view op, const Arithmetic& arithmetic) const {
  if (allows(arithmetic)) return;
  fail(ErrorKind::unsupported,
       "{}: contract {} with {} operands is outside the policy '{}'; ask for arithmetic within it, or widen "
       "DeviceOptions::contracts or SAMEBIT_CONTRACTS",
       op, arithmetic.int_dot ? int_dot : name_of(arithmetic.contract),
       name_of(arithmetic.int_dot ? Format::i8 : arithmetic.operands), text());
}

std::string ContractPolicy::text() const {
  const std::string names = refused_ == 0 ? "all" : names_outside(refused_);
  return allows_tf32_ ? names : fmt::format("{},{}", names, no_tf32);
}

Policy policy_of(const DeviceOptions& options) {
  check_options(options.first_use);
  const Mode mode = options.mode ? *options.mode : mode_of_environment();
  if (mode > Mode::frozen) {
    fail(ErrorKind::bad_input, "the device's mode is {}, which is no value of Mode", static_cast<int>(mode));
  }
  return {.mode = mode,
          .first_use = options.first_use,
          .contracts = contracts_of(options),
          .checks_allocations = options.check_allocations || options.find_allocation != nullptr,
          .find_allocation = options.find_allocation,
          .allocator = options.allocator};
}

}  // namespace samebit
