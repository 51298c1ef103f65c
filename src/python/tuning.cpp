#include "ops/tuning.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <exception>
#include <map>
#include <mutex>

#include "cli/trace_workload.hpp"
#include "ops/observation.hpp"
#include "python/devices.hpp"
#include "python/tools.hpp"
#include "python/tuning_ladder.hpp"
#include "tune/options.hpp"
#include "tune/report_html.hpp"
#include "tune/report_json.hpp"

namespace samebit::python {
namespace {

namespace nb = nanobind;

/// Counts the calls of every thread, since autograd runs a GPU's backward pass on one of its own.
class CallCounter final : public Watcher {
 public:
  using ByDevice = std::map<std::string, cli::CallTally>;

  void note(const ObservedCall& call) override {
    const std::lock_guard lock(mutex_);
    try {
      tallies_[call.traced.device].add(call.traced, /*contract=*/"", /*keeps_host_memory=*/true);
    } catch (const Error&) {
      failure_ = std::current_exception();  // The call has run, and may be another thread's.
    }
  }

  ByDevice take() {
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(failure_);
    std::erase_if(tallies_, [](const auto& entry) { return entry.second.items().empty(); });
    return std::exchange(tallies_, {});
  }

 private:
  std::mutex mutex_;
  ByDevice tallies_;
  std::exception_ptr failure_;
};

/// One `samebit.tune`. `search` runs on a thread of its own, so that the caller's can show progress and take Ctrl-C.
class Tuning {
 public:
  /// The device, the class, its number from 1, the number of classes, and the phase.
  using Status = std::tuple<std::string, std::string, std::size_t, std::size_t, std::string>;
  /// As JSON and as HTML.
  using Report = std::pair<std::string, std::string>;

  Tuning(std::string name, double budget_seconds, const std::string& effort, bool smaller_batches, bool retune)
      : name_(std::move(name)),
        options_(tune_options(parse_effort(effort), budget_seconds)),
        device_options_(device_options()),
        smaller_batches_(smaller_batches) {
    options_.retune = retune;
    options_.stop = &stop_;
    check_options(options_);
  }

  void watch() { add_watcher(counter_); }
  void stop_watching() { remove_watcher(counter_.get()); }

  /// The devices that were called, the CPU first.
  std::vector<std::string> gather() {
    tallies_ = counter_->take();
    std::vector<std::string> devices;
    for (const auto& [device, tally] : tallies_) devices.push_back(device);
    return devices;
  }

  std::vector<Report> search() {
    const Deadline deadline(options_.budget_seconds);
    std::vector<Report> reports;
    for (const auto& [device, tally] : tallies_) {
      // What one device leaves of its share goes to the next.
      const Deadline share = deadline.share(1.0 / static_cast<double>(tallies_.size() - reports.size()));
      reports.push_back(search_on(context_of(Device(device, device_options_)), tally.items(), share));
    }
    return reports;
  }

  void stop() { stop_ = true; }

  Status status() {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  Report search_on(Context& context, const std::vector<cli::Item>& items, const Deadline& deadline) {
    const DeviceInfo& info = context.backend().info();
    show({info.name, "", 0, 0, "preparing"});
    ReportLabels labels{name_, info.name, info.model, info.toolchain};
    std::vector<CountedJob> jobs;
    for (const cli::Item& item : items) {
      const std::shared_ptr<const Job> job = item.spec->job(context);
      const std::string contract(cli::contract_name(job->arithmetic()));
      jobs.push_back({job, static_cast<double>(item.count)});
      labels.tasks.push_back({item.spec->text(), contract, "", item.count, item.spec->extents()});
      if (!smaller_batches_) continue;
      for (const std::shared_ptr<const Job>& smaller : smaller_jobs(*job)) {
        jobs.push_back({smaller, static_cast<double>(item.count)});
        labels.tasks.push_back({smaller->tuning_class(), contract, "", item.count});
      }
    }

    const auto begin = [&](std::size_t task, std::size_t position, std::size_t total) {
      show({info.name, jobs[task].job->tuning_class(), position + 1, total, "searching"});
    };
    const auto progress = [&](std::string_view phase, std::size_t done, std::size_t total) {
      const std::lock_guard lock(mutex_);
      std::get<4>(status_) = fmt::format("{} {}/{}", phase, done, total);
    };
    TuneOptions options = options_;
    options.budget_seconds = deadline.seconds_left();
    const TuneReport report = tune_jobs(context, jobs, options, {.begin = begin, .progress = progress});
    return {report_json(report, labels), report_html(report, labels)};
  }

  void show(Status status) {
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
  }

  std::string name_;
  TuneOptions options_;
  DeviceOptions device_options_;
  bool smaller_batches_;
  std::shared_ptr<CallCounter> counter_ = std::make_shared<CallCounter>();
  CallCounter::ByDevice tallies_;
  std::atomic<bool> stop_ = false;
  std::mutex mutex_;
  Status status_{"", "", 0, 0, "preparing"};
};

}  // namespace

void bind_tuning(nb::module_& tools) {
  nb::class_<Tuning>(tools, "Tuning")
      .def(nb::init<std::string, double, const std::string&, bool, bool>())
      .def("watch", &Tuning::watch)
      .def("stop_watching", &Tuning::stop_watching)
      .def("gather", &Tuning::gather)
      .def("search", &Tuning::search, nb::call_guard<nb::gil_scoped_release>())
      .def("stop", &Tuning::stop)
      .def("status", &Tuning::status);
  tools.def("forget_workspace_sizes", [] { forget_workspace_sizes(); });
}

}  // namespace samebit::python
