// The C entry points through which attention.py runs samebit's attention on PyTorch's memory.
#include <fmt/format.h>

#include "peer.hpp"
#include "view.hpp"

namespace samebit::bench {
namespace {

// attention.py declares the same fields.
struct Call {
  View q, k, v, out, kv_lens, page_table;
  const char *contract, *schedule;
  std::byte* workspace;
  std::int64_t workspace_bytes, window, causal;
};

template <class Function>
const char* with_arguments(const Call& call, Stream stream, const Function& function) {
  return text_of([&] {
    AttentionOptions options{.causal = call.causal != 0,
                             .window = call.window,
                             .contract = call.contract,
                             .schedule = call.schedule,
                             .stream = stream,
                             .workspace = {call.workspace, static_cast<std::size_t>(call.workspace_bytes)}};
    if (call.kv_lens.data != nullptr) options.sequences.kv_lens = tensor_of(call.kv_lens);
    if (call.page_table.data != nullptr) options.sequences.page_table = tensor_of(call.page_table);
    return function(tensor_of(call.q), tensor_of(call.k), tensor_of(call.v), tensor_of(call.out), options);
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* launch(const Call* call, Stream stream) {
  return with_arguments(*call, stream, [](const auto&... arguments) { return attention(gpu(), arguments...), ""; });
}

const char* schedules(const Call* call) {
  return with_arguments(*call, nullptr, [](const auto&... arguments) {
    return fmt::format("{}", fmt::join(attention_schedules(gpu(), arguments...), " "));
  });
}

const char* workspace_bytes(const Call* call) {
  return with_arguments(*call, nullptr, [](const auto&... arguments) {
    return std::to_string(attention_workspace_bytes(gpu(), arguments...));
  });
}

/// The winner goes to a store of its own, so that other calls still run the default.
const char* tune(const Call* call, const char* store, double seconds) {
  return with_arguments(*call, nullptr, [&](const auto&... arguments) {
    const Device device(gpu().name(), {.store = store});
    return tune_attention(device, arguments..., tune_options(Effort::highest, seconds)).winner;
  });
}
}
#pragma GCC visibility pop

}  // namespace samebit::bench
