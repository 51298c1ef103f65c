#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/route_digest.hpp"
#include "io/trace.hpp"
#include "ops/context.hpp"

// How a caller's calls reach traces and graph guards. An op takes part by launching through `launch_call`.
namespace samebit {

/// What an op says of one of its calls.
struct CallDescription {
  std::string_view op;
  std::optional<Arithmetic> arithmetic;  ///< None for an op with one contract, which no policy forbids.
  std::vector<TracedSetting> settings;   ///< All else but the tensors that decides the bits.
  std::vector<TracedTensor> tensors;     ///< Those that it reads or writes.
  /// If it is set, it overwrites with `poison` those of a tensor's dense elements that the call does not use. They may
  /// hold anything, so they must not reach a hash.
  std::function<void(const TracedTensor& tensor, std::string& elements)> blank_unused;
};

struct ObservedCall {
  Context& context;
  std::optional<Arithmetic> arithmetic;
  TracedCall traced;
  std::vector<std::string> contents;                         ///< For each tensor, at the level of tensors.
  std::vector<std::pair<std::string_view, Binding>> memory;  ///< Of every route, by name, for a watcher that guards.
};

/// A trace or a graph guard. Every member is called from many threads.
class Watcher {
 public:
  virtual ~Watcher() = default;

  [[nodiscard]] virtual bool watches(Context& /*context*/, Stream /*stream*/, bool /*is_capturing*/) const {
    return true;
  }
  [[nodiscard]] virtual TraceLevel level() const { return TraceLevel::routes; }
  /// Whether calls must lie within their allocations, and tell of their memory.
  [[nodiscard]] virtual bool guards() const { return false; }
  /// Follows the call, even one that failed after a launch.
  virtual void note(const ObservedCall& call) = 0;
};

/// A child process inherits no watcher, and never destroys its parent's.
void add_watcher(std::shared_ptr<Watcher> watcher);
void remove_watcher(const Watcher* watcher);

/// Keeps this thread's calls from all watchers while it exists: they are the library's own.
class Unobserved {
 public:
  Unobserved();
  ~Unobserved();
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
};

/// Asks the caller's allocator, then the back end.
Binding binding_of(Context& context, ByteRange span);

/// It is also set until the first call has read the environment.
extern std::atomic<bool> may_be_watched;

void launch_observed(Context& context, Stream stream, const std::function<CallDescription()>& describe,
                     const std::function<void()>& launch);

/// Runs `launch`, which enqueues a checked call's kernels and nothing else. Only if someone wants to know does it
/// call `describe`.
template <class Describe, class Launch>
void launch_call(Context& context, Stream stream, const Describe& describe, const Launch& launch) {
  if (!may_be_watched.load(std::memory_order_relaxed) && !context.policy().checks_allocations) return launch();
  launch_observed(context, stream, std::cref(describe), std::cref(launch));
}

}  // namespace samebit
