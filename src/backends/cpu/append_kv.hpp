#pragma once

#include "contract/append_kv.hpp"

namespace samebit {

/// The call's memory is on the host.
void cpu_append_kv(const AppendCall& call);

}  // namespace samebit
