#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ops/router.hpp"
#include "tune/deadline.hpp"

namespace samebit {

/// Few words make a quick hash, as each step waits for the last.
template <class... Words>
constexpr std::uint64_t mixed(Words... words) {
  std::uint64_t hash = 0;
  ((hash = (hash ^ static_cast<std::uint64_t>(words)) * 0x9E3779B97F4A7C15U), ...);
  return hash;
}

/// The kernel for each call of one op that has been seen. `OpJob` is the op's `JobOf`, made of a context and a problem,
/// with a static `hash` of the problem. Safe from many threads.
template <class OpJob>
class Routes final : public RouteMemory {
 public:
  using Problem = typename OpJob::Problem;
  using Kernel = typename OpJob::Kernel;

  static constexpr std::size_t max_routes = 16384;
  static constexpr std::size_t any_workspace = samebit::any_workspace;

  struct Request {
    Problem problem;
    std::string_view lock;            ///< The schedule that the caller named, if any.
    std::size_t workspace_bytes = 0;  ///< What the caller gave.

    bool operator==(const Request&) const = default;
  };

  Routes(Context& context, Router& router) : context_(context), router_(router) { router.add(*this); }

  // As in `Router`.
  [[nodiscard]] std::string winner(const Problem& problem) const { return router_.winner(OpJob(context_, problem)); }
  [[nodiscard]] std::vector<std::string> schedules(const Problem& problem) const {
    return router_.schedules(OpJob(context_, problem));
  }
  [[nodiscard]] std::string schedule(const Request& request) const {
    return router_.schedule({OpJob(context_, request.problem), request.lock, request.workspace_bytes});
  }
  void forget() { drop(nullptr); }

  /// The kernel for a call on `stream`. For a request seen before, this is one hash lookup and allocates nothing.
  /// Otherwise it may compile, qualify or tune, and the deadline for that counts from `start` if one is given.
  std::shared_ptr<const Kernel> kernel(const Request& request, Stream stream = nullptr,
                                       std::optional<double> start = std::nullopt) {
    std::shared_ptr<const Route> route;
    std::uint64_t generation = 0;
    {
      const std::shared_lock lock(mutex_);
      if (const auto found = routes_.find(request); found != routes_.end()) route = found->second;
      generation = generation_;
    }
    if (!route || (route->provisional && !router_.must_put_off(stream))) {
      route = add_route(request, stream, start ? *start : steady_seconds(), generation);
    }
    const Kernel* kernel = &route->kernel;
    return {std::move(route), kernel};
  }

 private:
  struct Hash {
    std::size_t operator()(const Request& request) const noexcept {
      const std::uint64_t lock = request.lock.empty() ? 0 : std::hash<std::string_view>()(request.lock);
      return OpJob::hash(request.problem) + lock + request.workspace_bytes;
    }
  };
  struct Route {
    std::string lock;  ///< Owns the text that its key views.
    std::string tuning_class;
    Kernel kernel;
    bool provisional = false;  ///< The default, for as long as the class's search has to be put off.
  };

  std::shared_ptr<const Route> add_route(const Request& request, Stream stream, double start,
                                         std::uint64_t generation) {
    // Compiling and tuning hold no lock, so that they do not stall warm calls.
    const OpJob job(context_, request.problem);
    const auto route = std::make_shared<Route>(Route{std::string(request.lock), job.tuning_class()});
    const auto load = [&](const std::string& schedule, const std::string* toolchain) {
      route->kernel = toolchain != nullptr ? job.kernels().load_stored(request.problem, schedule, *toolchain)
                                           : job.kernels().load(request.problem, schedule);
    };
    route->provisional = !router_.route({job, request.lock, request.workspace_bytes}, stream, start, load);

    const std::lock_guard lock(mutex_);
    // Starting again is enough: finding a route compiles nothing the second time.
    if (routes_.size() >= max_routes) routes_.clear();
    if (generation == generation_) {
      routes_.erase(request);
      routes_.emplace(Request{request.problem, route->lock, request.workspace_bytes}, route);
    }
    return route;
  }

  void drop(const std::set<std::string>* tuning_classes) override {
    const std::lock_guard lock(mutex_);
    std::erase_if(routes_, [&](const auto& entry) {
      return tuning_classes == nullptr || tuning_classes->contains(entry.second->tuning_class);
    });
    ++generation_;
  }

  Context& context_;
  Router& router_;
  std::shared_mutex mutex_;
  std::uint64_t generation_ = 0;
  std::unordered_map<Request, std::shared_ptr<const Route>, Hash> routes_;
};

}  // namespace samebit
