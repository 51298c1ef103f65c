#pragma once

#include "ops/row_plan.hpp"
#include "samebit/row_ops.hpp"

namespace samebit {

/// Any public row op, on a context that need not belong to a `Device`.
void run_row_op(Context& context, const RowArguments& arguments, const RowOptions& options = {});

/// Any public row op.
void submit(const RowDestination& on, const RowArguments& arguments, const RowOptions& options);

}  // namespace samebit
