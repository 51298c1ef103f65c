#include "ops/observation.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/warn.hpp"
#include "device/elements.hpp"
#include "io/host_tensor.hpp"
#include "ops/recording.hpp"

namespace samebit {

std::atomic<bool> may_be_watched = true;

namespace {

using Watchers = std::vector<std::shared_ptr<Watcher>>;

thread_local int unobserved_scopes = 0;

/// One for each process. It is never destroyed, as other threads may make calls during exit.
struct Registry {
  std::mutex mutex;
  Watchers watchers;
  bool has_read_environment = false;
  std::shared_ptr<Recording> of_environment;
  std::map<Digest, TracedSchedule> schedules;

  void update_flag() const { may_be_watched = !watchers.empty() || !has_read_environment; }
};

// A child starts afresh: its parent's mutexes may be held, and their threads are gone.
Registry& registry() {
  static Registry* current = [] {
    pthread_atfork(nullptr, nullptr, [] {
      current = new Registry;
      may_be_watched = true;
    });
    std::atexit([] {
      std::unique_lock lock(current->mutex);
      const std::shared_ptr<Recording> recording = current->of_environment;
      lock.unlock();
      if (recording) recording->finish_or_warn();
    });
    return new Registry;
  }();
  return *current;
}

Watchers current_watchers() {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  if (!all.has_read_environment) {
    all.of_environment = recording_of_environment();
    if (all.of_environment) all.watchers.push_back(all.of_environment);
    all.has_read_environment = true;
    all.update_flag();
  }
  return all.watchers;
}

const TracedSchedule* traced_schedule(const Identity& identity, const Digest& digest) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto [place, is_new] = all.schedules.try_emplace(digest);
  if (is_new) {
    place->second = {identity.schedule, digest};
    for (const KernelIdentity& kernel : identity.kernels) place->second.kernels.push_back(kernel.fields);
  }
  return &place->second;
}

std::uint32_t thread_number() {
  static std::atomic<std::uint32_t> count = 0;
  thread_local const std::uint32_t number = count++;
  return number;
}

std::optional<Allocation> allocation_at(Context& context, std::uintptr_t number) {
  const Policy& policy = context.policy();
  const auto* address = reinterpret_cast<const void*>(number);
  std::optional<Allocation> found;
  if (policy.find_allocation != nullptr) found = policy.find_allocation(address, policy.allocator);
  return found ? found : context.backend().allocation_of(address);
}

bool fits_in_memory(const Tensor& tensor) {
  static const std::int64_t most_bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGE_SIZE) / 8;
  const std::optional<std::int64_t> count = element_count(tensor.shape());
  return count && *count <= most_bytes / size_of(tensor.dtype());
}

void describe(const Arithmetic& arithmetic, std::vector<TracedSetting>& settings) {
  constexpr auto role = TracedSetting::Role::arithmetic;
  settings.push_back({role, "contract", std::string(name_of(arithmetic.contract))});
  settings.push_back({role, "operands", std::string(name_of(arithmetic.operands))});
  settings.push_back({role, "k_pieces", std::to_string(arithmetic.k_pieces)});
  if (arithmetic.int_dot) settings.push_back({role, "int_dot", "1"});
}

/// Gathers what the watchers of one call want.
class Observation final : public LaunchObserver {
 public:
  Observation(Context& context, Stream stream, Watchers watchers, bool is_capturing, CallDescription description)
      : stream_(stream),
        watchers_(std::move(watchers)),
        blank_unused_(std::move(description.blank_unused)),
        call_{context,
              description.arithmetic,
              {.op = std::string(description.op),
               .device = context.name(),
               .device_model = context.backend().info().model,
               .thread = watchers_.empty() ? 0 : thread_number(),
               .captured = is_capturing,
               .settings = std::move(description.settings),
               .tensors = std::move(description.tensors)}} {
    for (const auto& watcher : watchers_) {
      if (!is_capturing) level_ = std::max(level_, watcher->level());
      is_guarded_ |= watcher->guards();
    }
    checks_allocations_ = is_guarded_ || context.policy().checks_allocations;
    if (call_.arithmetic) describe(*call_.arithmetic, call_.traced.settings);
  }

  void run(const std::function<void()>& launch) {
    // A call may be many routes, and none must be enqueued if a later one would be refused.
    for (const TracedTensor& tensor : call_.traced.tensors) {
      if (checks_allocations_) require_within(tensor.name, binding_of(call_.context, span_of(tensor.view)));
    }
    // Inputs come first, as one of them may be the output.
    read_contents(/*outputs=*/false);
    try {
      launch();
      read_contents(/*outputs=*/true);
    } catch (...) {
      if (!call_.traced.routes.empty()) tell_watchers();
      throw;
    }
    tell_watchers();
  }

 private:
  void before_launch(const Executable& executable, const Route& route, const Spans& spans) override {
    const std::vector<ir::GlobalTensor>& tensors = executable.signature().interface().tensors;
    Bindings bindings;
    for (std::size_t id = 0; id < tensors.size(); ++id) {
      if (spans[id].empty()) continue;
      // Digests need no more than the first allocation, and each question to a driver takes 0.1 microseconds.
      bindings[id] = checks_allocations_ ? binding_of(call_.context, spans[id])
                                         : Binding{spans[id], allocation_at(call_.context, spans[id].begin)};
      if (checks_allocations_) require_within(tensors[id].name, bindings[id]);
      if (is_guarded_ && bindings[id].first) call_.memory.emplace_back(tensors[id].name, bindings[id]);
    }
    if (watchers_.empty()) return;
    const RouteDigests digests = digests_of(executable, route, bindings);
    std::vector<std::uint32_t> blocks(route.launch_count);
    for (std::size_t kernel = 0; kernel < blocks.size(); ++kernel) blocks[kernel] = route.launches[kernel].blocks;
    call_.traced.routes.push_back({traced_schedule(executable.identity(), route.identity), std::move(blocks),
                                   digests.portable, digests.pointers, digests.allocations});
  }

  void require_within(std::string_view name, const Binding& binding) const {
    if (binding.is_within()) return;
    const Allocation allocation = binding.first.value_or(Allocation{});
    fail(ErrorKind::bad_input,
         "{}: {} takes the {} bytes from {:#x}, which reach past its allocation of {} bytes at {}, or into memory that "
         "is free; check its shape, strides and lifetime",
         call_.traced.op, name, binding.span.end - binding.span.begin, binding.span.begin, allocation.bytes,
         allocation.base);
  }

  void read_contents(bool outputs) {
    if (level_ == TraceLevel::routes) return;
    Backend& backend = call_.context.backend();
    backend.synchronize(stream_);
    std::vector<TracedTensor>& tensors = call_.traced.tensors;
    call_.contents.resize(tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].is_output != outputs) continue;
      if (!fits_in_memory(tensors[i].view)) {
        warn_once("a tensor needs over an eighth of this machine's memory, and is traced without its contents");
        continue;
      }
      std::string elements = read_elements(backend, tensors[i].view);
      if (blank_unused_) blank_unused_(tensors[i], elements);
      tensors[i].contents = digest_of(elements);
      if (level_ == TraceLevel::tensors) call_.contents[i] = std::move(elements);
    }
  }

  void tell_watchers() {
    for (const auto& watcher : watchers_) watcher->note(call_);
  }

  Stream stream_;
  Watchers watchers_;
  decltype(CallDescription::blank_unused) blank_unused_;
  ObservedCall call_;
  TraceLevel level_ = TraceLevel::routes;
  bool is_guarded_ = false, checks_allocations_ = false;
};

}  // namespace

void add_watcher(std::shared_ptr<Watcher> watcher) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  all.watchers.push_back(std::move(watcher));
  all.update_flag();
}

void remove_watcher(const Watcher* watcher) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.watchers, [&](const auto& each) { return each.get() == watcher; });
  all.update_flag();
}

Unobserved::Unobserved() { ++unobserved_scopes; }
Unobserved::~Unobserved() { --unobserved_scopes; }

Binding binding_of(Context& context, ByteRange span) {
  if (span.empty()) return {};
  return {span, allocation_at(context, span.begin), allocation_at(context, span.end - 1)};
}

void launch_observed(Context& context, Stream stream, const std::function<CallDescription()>& describe,
                     const std::function<void()>& launch) {
  Watchers watchers = unobserved_scopes > 0 ? Watchers() : current_watchers();
  const bool is_capturing = !watchers.empty() && context.backend().is_capturing(stream);
  std::erase_if(watchers, [&](const auto& watcher) { return !watcher->watches(context, stream, is_capturing); });
  if (watchers.empty() && !context.policy().checks_allocations) return launch();
  Observation(context, stream, std::move(watchers), is_capturing, describe()).run(launch);
}

}  // namespace samebit
