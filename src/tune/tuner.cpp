#include "tune/tuner.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "tune/advice.hpp"
#include "tune/options.hpp"
#include "tune/parallel.hpp"
#include "tune/search.hpp"

namespace samebit {
namespace {

/// Classes are not searched once all that remain take less than this share of the workload's time.
constexpr double negligible_share = 0.001;
/// Of the budget, for compiling all classes' candidates together.
constexpr double compile_ahead_share = 0.4;

/// Stands in for a time where there is no profile. The balance is that of a processor, near enough for an order.
double nominal_size(const Work& work) { return work.flops + 16 * work.bytes; }

struct Class {
  std::size_t task;
  Search search;

  [[nodiscard]] TuneResult& result() { return search.result(); }
};

class WorkloadTuner {
 public:
  WorkloadTuner(Store& store, const TuneOptions& options, const TuneSetup& setup)
      : store_(store),
        options_(options),
        setup_(setup),
        run_{options, Deadline(options.budget_seconds, setup.clock, options.stop), Roofline(), setup.progress},
        start_(run_.deadline.now()),
        report_{.options = options} {}

  TuneReport tune(std::span<const Task> tasks) && {
    gather(tasks);
    admit();
    find_profile();
    sort_by_cost();
    compile_ahead();
    search_all();
    if (options_.advise) advise();

    for (Class& each : classes_) {
      report_.phases.add(each.result().phases);
      report_.peak_scratch_bytes = std::max(report_.peak_scratch_bytes, each.result().peak_scratch_bytes);
      report_.classes.push_back(std::move(each.result()));
    }
    report_.corrections = run_.roofline.corrections();
    report_.stop = stop();
    report_.elapsed_seconds = run_.deadline.now() - start_;
    report_.options.stop = nullptr;
    return std::move(report_);
  }

 private:
  void gather(std::span<const Task> tasks) {
    const auto size_of = [&](std::size_t task) {
      const Subject& subject = *tasks[task].subject;
      return nominal_size(subject.work(subject.candidates().front()));
    };
    std::map<std::string, std::size_t> known;
    std::vector<std::pair<std::size_t, double>> largest_and_count;
    for (std::size_t task = 0; task < tasks.size(); ++task) {
      const auto [place, is_new] = known.try_emplace(tasks[task].subject->tuning_class(), known.size());
      if (is_new) largest_and_count.emplace_back(task, 0);
      auto& [largest, count] = largest_and_count[place->second];
      if (!is_new && size_of(task) > size_of(largest)) largest = task;
      count += tasks[task].count;
      report_.class_of_task.push_back(place->second);
    }
    for (const auto& [task, count] : largest_and_count) {
      classes_.push_back({task, Search(*tasks[task].subject, store_, options_)});
      classes_.back().result().count = count;
    }
  }

  /// Applies the scope and the shard, and finds what the store has settled.
  void admit() {
    for (Class& each : classes_) {
      if (in_scope(each.search.subject().kind(), options_.scope)) {
        eligible_.push_back(&each);
      } else {
        each.result().status = Status::out_of_scope;
      }
    }
    std::ranges::sort(eligible_, {}, [](Class* each) {
      return std::tuple<double, const std::string&>(-nominal_size(each->result().work), each->result().tuning_class);
    });
    for (std::size_t place = 0; place < eligible_.size(); ++place) {
      Class& each = *eligible_[place];
      if (place % setup_.shard.count != setup_.shard.index) {
        each.result().status = Status::other_shard;
      } else if (each.search.is_settled()) {
        each.result().status = Status::stored;
      } else {
        open_.push_back(&each);
      }
    }
  }

  void find_profile() {
    if (!options_.profile.empty()) {
      report_.profile = parse_profile(options_.profile);
      report_.profile_origin = ProfileOrigin::supplied;
    } else {
      const Profile stored = store_.find_profile().value_or(Profile());
      report_.profile = stored;
      if (const Deadline deadline = run_.deadline.share(options_.calibration_share);
          setup_.calibrate && !open_.empty() && !deadline.passed()) {
        const double start = deadline.now();
        report_.peak_scratch_bytes = setup_.calibrate(report_.profile, deadline);
        if (report_.profile != stored || deadline.passed())
          report_.phases.add(Phase::calibrate, deadline.now() - start);
      }
      if (report_.profile != stored) store_.save_profile(report_.profile);
      report_.profile_origin = report_.profile != stored ? ProfileOrigin::measured
                               : stored != Profile()     ? ProfileOrigin::stored
                                                         : ProfileOrigin::none;
    }
    run_.roofline = Roofline(report_.profile);
    for (Class& each : classes_) each.result().predicted_seconds = run_.roofline.seconds(each.result().work);
    predicts_all_ =
        std::ranges::all_of(eligible_, [](Class* each) { return each->result().predicted_seconds.has_value(); });
  }

  /// Its untuned time in one pass through the workload, as measured or else predicted.
  [[nodiscard]] double cost(Class& each) const {
    const TuneResult& result = each.result();
    if (!predicts_all_) return result.count * nominal_size(result.work);
    const double predicted = run_.roofline.seconds(result.work).value_or(0);
    return result.count * (result.default_seconds > 0 ? result.default_seconds : predicted);
  }

  void sort_by_cost(std::size_t first = 0) {
    std::stable_sort(open_.begin() + static_cast<std::ptrdiff_t>(first), open_.end(),
                     [&](Class* a, Class* b) { return cost(*a) > cost(*b); });
  }

  [[nodiscard]] bool is_negligible(std::span<Class* const> remainder) const {
    const auto total = [&](std::span<Class* const> classes) {
      double sum = 0;
      for (Class* each : classes) sum += cost(*each);
      return sum;
    };
    return predicts_all_ && total(remainder) < negligible_share * total(eligible_);
  }

  // One class's new kernels are too few to keep the cores busy. Failures show again when their class is searched.
  void compile_ahead() {
    const std::size_t classes = std::min(open_.size(), options_.max_classes);
    if (classes < 2 || options_.strategy != Strategy::race) return;
    using Build = std::pair<Subject*, std::string>;
    std::vector<Build> builds;
    std::set<std::string> seen;
    const Deadline deadline = run_.deadline.share(compile_ahead_share);
    for (std::size_t place = 0; place < classes && !deadline.passed(); ++place) {
      if (is_negligible(std::span(open_).subspan(place))) break;
      Subject& subject = open_[place]->search.subject();
      for (const std::string& name : open_[place]->search.entrants(run_.roofline)) {
        // For a shared kernel, a second thread would only wait for the first.
        if (subject.has_own_kernels() || seen.insert(name).second) builds.emplace_back(&subject, name);
      }
    }
    if (deadline.passed()) return;
    const PhaseTimer timer(report_.phases, Phase::compile, deadline);
    const auto build = [&](std::size_t index) {
      try {
        if (!deadline.passed()) builds[index].first->build(builds[index].second, [&] { return deadline.passed(); });
      } catch (const GaveUp&) {
        return;
      } catch (const Error&) {
        return;
      }
    };
    compile_in_parallel(builds.size(), build, run_.progress);
  }

  void search_all() {
    for (std::size_t place = 0; place < open_.size(); ++place) {
      // Sorting for each class that is only passed over would take quadratic time.
      if (place < options_.max_classes && !run_.deadline.passed()) sort_by_cost(place);
      Class& each = *open_[place];
      TuneResult& result = each.result();
      if (place >= options_.max_classes) {
        result.status = Status::over_class_limit;
      } else if (run_.deadline.passed()) {
        result.detail = run_.deadline.stopped() ? "the run was interrupted first" : "the budget ran out first";
      } else {
        if (setup_.begin) setup_.begin(each.task, place, open_.size());
        search(each, is_negligible(std::span(open_).subspan(place)));
      }
    }
  }

  // Even a negligible class gets a record and a binary, so that a frozen server can run it.
  void search(Class& each, bool negligible) {
    if (!negligible) return each.search.run(run_);
    if (!each.search.has_current_winner()) each.search.qualify_incumbent(run_);
    Status& status = each.result().status;
    if (status == Status::qualified || status == Status::unreached) status = Status::negligible;
  }

  void advise() {
    std::stable_sort(eligible_.begin(), eligible_.end(), [&](Class* a, Class* b) { return cost(*a) > cost(*b); });
    for (std::size_t place = 0; place < eligible_.size(); ++place) {
      TuneResult& result = eligible_[place]->result();
      if (result.status != Status::searched && result.status != Status::stored) continue;
      Subject& subject = eligible_[place]->search.subject();
      if (setup_.begin) setup_.begin(eligible_[place]->task, place, eligible_.size());
      for (const Subject::Alternative& alternative : subject.alternatives())
        add_advice(subject, alternative, run_, result);
    }
  }

  [[nodiscard]] Stop stop() const {
    const auto any = [&](const auto& holds) { return std::ranges::any_of(report_.classes, holds); };
    const auto has = [&](Status status) { return any([&](const TuneResult& each) { return each.status == status; }); };
    const auto timed_out = [](const TuneResult& each) {
      return std::ranges::count(each.candidates, Verdict::out_of_time, &CandidateResult::verdict) > 0;
    };
    if (run_.deadline.stopped()) return Stop::interrupted;
    if (has(Status::unreached) || any(timed_out)) return Stop::deadline;
    if (has(Status::over_class_limit)) return Stop::class_limit;
    return has(Status::negligible) ? Stop::negligible_remainder : Stop::finished;
  }

  Store& store_;
  const TuneOptions& options_;
  const TuneSetup& setup_;
  Run run_;
  double start_;
  TuneReport report_;
  std::list<Class> classes_;
  std::vector<Class*> eligible_;  ///< Those in scope, of every shard.
  std::vector<Class*> open_;      ///< Those of this shard that the store has not settled.
  bool predicts_all_ = false;
};

}  // namespace

TuneReport tune(std::span<const Task> tasks, Store& store, const TuneOptions& options, const TuneSetup& setup) {
  check_options(options);
  if (setup.shard.index >= setup.shard.count) {
    fail(ErrorKind::bad_input, "tuning: there is no shard {} of {}", setup.shard.index + 1, setup.shard.count);
  }
  return WorkloadTuner(store, options, setup).tune(tasks);
}

TuneResult requalify(Subject& subject, Store& store, const TuneOptions& options) {
  check_options(options);
  Run run{options, Deadline(options.budget_seconds, steady_seconds, options.stop), Roofline()};
  Search search(subject, store, options);
  if (search.has_current_winner()) {
    search.result().status = Status::stored;
  } else {
    search.qualify_incumbent(run);
  }
  return std::move(search.result());
}

}  // namespace samebit
