#pragma once

#include <string>

#include "compiler/arguments.hpp"
#include "compiler/compiler.hpp"
#include "compiler/ir/declarations.hpp"
#include "contract/append_kv.hpp"

namespace samebit {

/// A problem has one schedule, such as `append-v16`: the bytes of one access.
std::string append_schedule(const AppendProblem& problem);

/// The scalars and tensors of its kernel.
ir::Interface append_interface(const AppendProblem& problem);
Arguments append_arguments(const AppendCall& call);
/// The inverse of `append_arguments`.
AppendCall append_call_of(DType dtype, const Arguments& arguments);

/// Builds, lowers and verifies.
Verified compile_gpu_append_kv(const AppendProblem& problem, const Target& target);

}  // namespace samebit
