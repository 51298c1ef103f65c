#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compiler.hpp"
#include "device/signature.hpp"
#include "samebit/weight_format.hpp"

namespace samebit {

/// A small call with known results, by which an app learns whether its device computes the contract.
struct DeviceCheck {
  Arguments arguments;
  /// What each input holds, and what each output must. The tensors are dense.
  std::array<std::vector<std::byte>, max_tensors> contents;
};

/// What to describe beside the program itself. No address is used.
struct Emission {
  std::optional<Arguments> call;
  std::optional<DeviceCheck> check;
  std::optional<Contract> contract;  ///< What a device's probe has found the program to compute, if not what it claims.
  std::optional<WeightFormat> weights;
  bool int_dot = false;
  std::optional<Arithmetic> arithmetic;  ///< Of the products, if the program claims no reduction.
  bool as_ir = false;                    ///< The listing stands in place of the source.
};

/// The source, and all that it takes to compile and launch it; docs/launch-plans.md lists the fields. Apps depend on
/// them: add to them, and never rename or remove one.
std::string emitted_json(const Verified& verified, const Emission& emission = {});

}  // namespace samebit
