#include "ops/attention_emission.hpp"

#include "backends/cpu/cpu_backend.hpp"
#include "ops/attention_scratch.hpp"
#include "schedules/attention.hpp"
#include "schedules/attention_interface.hpp"

namespace samebit {
namespace {

DeviceCheck check_for(const AttentionProblem& problem) {
  constexpr std::int64_t most_queries = 3, slots = attention_block + 19;
  const std::unique_ptr<Backend> host = open_cpu();
  AttentionScratch scratch(*host, corner_of(problem, most_queries, slots), 0, AttentionScratch::Caches::warm);
  scratch.fill_extreme();
  scratch.run([](const AttentionCall& call, void* /*workspace*/, Stream /*stream*/) { reference_attention(call); });

  DeviceCheck check{gpu_attention_arguments(scratch.call(), nullptr)};
  const AttentionInterface in(problem);
  for (std::size_t id = 0; id < in.declared.tensors.size(); ++id) {
    const auto* first = static_cast<const std::byte*>(check.arguments.tensors.at(id).data);
    if (first == nullptr) continue;
    const ir::GlobalTensor& tensor = in.declared.tensors[id];
    std::int64_t bytes = size_of(tensor.dtype);
    for (const ir::Expr& extent : tensor.extents) bytes *= ir::evaluate(extent, check.arguments.scalars.data());
    check.contents.at(id).assign(first, first + bytes);
  }
  return check;
}

}  // namespace

Emission attention_emission(const AttentionCall& call, const Target& target) {
  Emission emission{.call = gpu_attention_arguments(call, nullptr), .arithmetic = call.arithmetic};
  if (target.dialect != Dialect::cuda) emission.check = check_for(problem_of(call));
  return emission;
}

}  // namespace samebit
