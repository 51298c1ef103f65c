#include "samebit/graph_guard.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>

#include "base/error.hpp"
#include "ops/observation.hpp"

namespace samebit {

class GraphGuard::State final : public Watcher {
 public:
  State(Context& context, Stream stream) : context_(context), stream_(stream) {}

  [[nodiscard]] bool guards() const override { return true; }

  // A capture that forks takes in other streams, and the driver's ways to name a capture differ between its versions.
  [[nodiscard]] bool watches(Context& context, Stream stream, bool is_capturing) const override {
    return &context.backend() == &context_.backend() &&
           (stream == stream_ || (is_capturing && std::this_thread::get_id() == thread_));
  }

  void note(const ObservedCall& call) override {
    const std::lock_guard lock(mutex_);
    if (has_ended_) return;
    if (call.arithmetic && std::ranges::count(arithmetics_, *call.arithmetic) == 0)
      arithmetics_.push_back(*call.arithmetic);
    for (const TracedRoute& route : call.traced.routes) {
      launches_ += route.blocks.size();
      hashers_[0].add(route.portable);
      hashers_[1].add(route.pointers);
      hashers_[2].add(route.allocations);
    }
    for (const auto& [name, binding] : call.memory) {
      const Allocation first = binding.first.value_or(Allocation{});
      const std::tuple key{reinterpret_cast<std::uintptr_t>(first.base), first.id, binding.last.value_or(first).id};
      uses_.try_emplace(key,
                        Use{&call.context, binding, fmt::format("{} of call {}, {},", name, calls_, call.traced.op)});
    }
    ++calls_;
  }

  void end() {
    remove_watcher(this);
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
  }

  void check(Context& now) const {
    const std::lock_guard lock(mutex_);
    if (!has_ended_) fail(ErrorKind::bad_input, "the graph's guard is still noting calls; call end_capture first");
    if (&now.backend() != &context_.backend())
      fail(ErrorKind::bad_input, "the graph was captured on {}, and cannot run on {}", context_.name(), now.name());
    const ContractPolicy& policy = now.policy().contracts;
    if (policy != context_.policy().contracts) {
      fail(ErrorKind::bad_input,
           "the graph is stale: it was captured under the policy '{}', which is now '{}'; capture it again",
           context_.policy().contracts.text(), policy.text());
    }
    // A call may have gone through another Device, with a wider policy.
    for (const Arithmetic& arithmetic : arithmetics_) policy.require("the graph", arithmetic);
    for (const auto& [key, use] : uses_) {
      const Binding current = binding_of(*use.context, use.binding.span);
      if (current.first == use.binding.first && current.last == use.binding.last) continue;
      const bool is_reused = current.first && current.first->bytes != 0 && current.last;
      fail(ErrorKind::bad_input,
           "the graph is stale: {} lies at {:#x}, in memory that has been freed{}; capture it again", use.name,
           use.binding.span.begin, is_reused ? " and handed out again" : "");
    }
  }

  [[nodiscard]] std::size_t launches() const {
    const std::lock_guard lock(mutex_);
    return launches_;
  }

  [[nodiscard]] std::string digest(DigestForm form) const {
    if (form > DigestForm::allocations)
      fail(ErrorKind::bad_input, "the digest's form is {}, which is no value of DigestForm", static_cast<int>(form));
    const std::lock_guard lock(mutex_);
    return hex(hashers_[static_cast<std::size_t>(form)].digest());
  }

 private:
  /// The first use of an allocation.
  struct Use {
    Context* context;  ///< Knows the allocator.
    Binding binding;
    std::string name;
  };

  Context& context_;
  Stream stream_;
  std::thread::id thread_ = std::this_thread::get_id();

  mutable std::mutex mutex_;
  bool has_ended_ = false;
  std::size_t calls_ = 0, launches_ = 0;
  std::vector<Arithmetic> arithmetics_;
  std::array<FieldHasher, 3> hashers_{FieldHasher("samebit portable graph 1"), FieldHasher("samebit pointer graph 1"),
                                      FieldHasher("samebit allocation graph 1")};  // By DigestForm.
  std::map<std::tuple<std::uintptr_t, std::uint64_t, std::uint64_t>, Use> uses_;
};

GraphGuard::GraphGuard(const Device& device, Stream stream)
    : state_(std::make_shared<State>(context_of(device), stream)) {
  add_watcher(state_);
}

GraphGuard::~GraphGuard() {
  if (state_) remove_watcher(state_.get());
}

GraphGuard::GraphGuard(GraphGuard&& other) noexcept = default;

GraphGuard& GraphGuard::operator=(GraphGuard&& other) noexcept {
  GraphGuard taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

GraphGuard::State& GraphGuard::state() const {
  if (!state_) fail(ErrorKind::bad_input, "the graph's guard has been moved from");
  return *state_;
}

void GraphGuard::end_capture() { state().end(); }
void GraphGuard::check(const Device& device) const { state().check(context_of(device)); }
std::size_t GraphGuard::launches() const { return state().launches(); }
std::string GraphGuard::digest(DigestForm form) const { return state().digest(form); }

}  // namespace samebit
