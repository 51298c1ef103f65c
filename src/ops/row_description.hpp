#pragma once

#include <optional>

#include "io/trace.hpp"
#include "ops/row_plan.hpp"

namespace samebit {

struct CallDescription;

/// How traces and graph guards see a checked call. With no problem, it is empty.
CallDescription describe_row_op(const RowArguments& arguments, const RowProblem* problem);

/// The inverse, for a call of a row op. Its tensors are the call's views.
OwnedRowArguments traced_row_op(const TracedCall& call);

/// The tensor's axis along which a replay may pick rows, if any.
std::optional<int> traced_row_axis(const TracedCall& call, const TracedTensor& tensor);

}  // namespace samebit
