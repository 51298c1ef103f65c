#pragma once

#include <string>
#include <string_view>

#include "contract/contract.hpp"
#include "samebit/device.hpp"

namespace samebit {

/// The arithmetic that a context's calls may use. It refuses, and never picks other arithmetic.
class ContractPolicy {
 public:
  ContractPolicy() = default;
  /// Reads `DeviceOptions::contracts`.
  explicit ContractPolicy(std::string_view text);

  [[nodiscard]] bool allows(const Arithmetic& arithmetic) const {
    const unsigned index = arithmetic.int_dot ? int_dot_index : static_cast<unsigned>(arithmetic.contract);
    return (refused_ >> index & 1U) == 0 && (allows_tf32_ || arithmetic.operands != Format::tf32);
  }
  /// Throws unless it is allowed.
  void require(std::string_view op, const Arithmetic& arithmetic) const;
  /// The one spelling of this policy.
  [[nodiscard]] std::string text() const;

  bool operator==(const ContractPolicy&) const = default;

 private:
  static constexpr unsigned int_dot_index = all_contracts.size();

  unsigned refused_ = 0;  ///< A bit for each contract, then one for the integer dot.
  bool allows_tf32_ = true;
};

/// What a context's calls may do.
struct Policy {
  Mode mode = Mode::off;
  TuneOptions first_use;
  ContractPolicy contracts;
  bool checks_allocations = false;
  FindAllocation find_allocation = nullptr;
  void* allocator = nullptr;

  bool operator==(const Policy&) const = default;
};

/// Fills in what the options leave to the environment. Throws if an option is invalid, and touches no device.
Policy policy_of(const DeviceOptions& options);

}  // namespace samebit
