#include "compiler/lower/passes.hpp"

namespace samebit::ir {

void lower_per_thread(LoweringContext& context, const PerThread& statement) {
  Block ops = context.collect([&] {
    for (const PerThread::Stage& held : statement.stages) {
      const SharedTile tile{held.region};
      const SharedView view(context, tile);
      context.regions[view.id].read_by_threads = true;
      context.emit(Let{held.variable, view.at({}).stage});
    }
    context.emit_all(statement.body);
  });
  for (const Expr& count : statement.counts) context.kernel.pipelined_loops.push_back({count, 1});
  if (!statement.ends_fill || context.transit == nullptr) return context.emit_all(std::move(ops));
  context.transit->stores.insert(context.transit->stores.end(), ops.begin(), ops.end());
}

}  // namespace samebit::ir
