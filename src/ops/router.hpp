#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "samebit/device.hpp"
#include "tune/record.hpp"

namespace samebit {

class Context;
class Job;
struct TuneResult;

inline constexpr std::size_t any_workspace = SIZE_MAX;

/// Remembers what the router has decided for one op's calls.
class RouteMemory {
 public:
  virtual ~RouteMemory() = default;
  /// Drops the routes of these classes; with null, of all.
  virtual void drop(const std::set<std::string>* tuning_classes) = 0;
};

/// Decides which schedule a call of any op runs, under the context's mode. Safe from many threads.
class Router {
 public:
  struct Request {
    const Job& job;
    std::string_view lock;            ///< The schedule that the caller named, if any.
    std::size_t workspace_bytes = 0;  ///< What the caller gave.
  };
  /// Loads a schedule as the call's kernel, or throws. With a toolchain it takes that one's stored binary.
  using Load = std::function<void(const std::string& schedule, const std::string* toolchain)>;

  explicit Router(Context& context) : context_(context) {}

  /// Only while the context is being made.
  void add(RouteMemory& memory) { memories_.push_back(&memory); }

  // These four compile nothing. Unless the context is frozen, a winner that they name may still have to be qualified.

  /// The stored winner, if there is one and it can run the problem; else empty.
  [[nodiscard]] std::string winner(const Job& job) const;

  /// The problem's candidates, then the stored winner if it was found among those of another number of rows.
  [[nodiscard]] std::vector<std::string> schedules(const Job& job) const;

  /// The locked schedule, else the stored winner if it can run this call, else the default. Throws on a frozen miss.
  [[nodiscard]] std::string schedule(const Request& request) const;

  /// The record that a frozen call runs from. Throws, naming the class and the remedy, if there is none.
  [[nodiscard]] Record frozen_record(const Job& job) const;

  /// Loads the kernel for a call on `stream`. It may compile, qualify or tune, and the deadline for that counts from
  /// `start`. Returns false if that is only the default, for as long as the class's search has to be put off.
  bool route(const Request& request, Stream stream, double start, const Load& load);
  [[nodiscard]] bool must_put_off(Stream stream) const;

  /// Makes later calls consult the store again: those of these classes, or all.
  void forget(const std::set<std::string>& tuning_classes);
  void forget();

  /// No later call of the job's class runs a schedule that this search found to give wrong bits.
  void bar_wrong_schedules(const Job& job, const TuneResult& result);

 private:
  [[nodiscard]] bool is_current(const Job& job, const std::optional<Record>& record) const;
  [[nodiscard]] std::string frozen_obstacle(const Job& job, const Record& record) const;
  [[nodiscard]] std::optional<Record> usable_record(const Job& job, const std::string& tuning_class) const;
  [[nodiscard]] std::optional<Record> for_workspace(const Request& request, std::optional<Record> record) const;

  void load_from(const Request& request, const std::optional<Record>& record, const Load& load);
  void qualify_on_unseen_device(const Job& job, const std::string& schedule);
  void load_unless_barred(const Job& job, const std::string& schedule, const Load& load);
  bool was_searched(const std::string& tuning_class);
  void search_once(const Job& job, const std::string& tuning_class, double start);

  Context& context_;
  std::vector<RouteMemory*> memories_;
  std::shared_mutex mutex_;
  std::set<std::string> searched_;  ///< Calls search a class once, even if that stored nothing.
  std::map<std::pair<std::string, std::string>, std::string> barred_;  ///< By class and schedule, what was wrong.
  std::set<std::string> qualified_;  ///< The source hashes of the defaults that have passed.
};

}  // namespace samebit
