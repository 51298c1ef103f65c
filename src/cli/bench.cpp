#include "cli/json.hpp"
#include "cli/meter.hpp"
#include "tune/report.hpp"

namespace samebit::cli {
namespace {

std::vector<Timing> time_all(const Workload& workload, const std::string& schedule) {
  Meter meter;
  std::vector<Timing> timings;
  for (std::size_t i = 0; i < workload.items.size(); ++i) {
    meter.begin(workload.task("timing", i, i, workload.items.size()));
    timings.push_back(time_job(*workload.items[i].job, schedule));
  }
  return timings;
}

std::string text_of(const Workload& workload, const std::vector<Timing>& timings) {
  ItemTable table({">time", ">GFLOP/s", ">GB/s", "schedule"});
  for (std::size_t i = 0; i < timings.size(); ++i) {
    const Item& item = workload.items[i];
    const Work work = item.job->work(item.job->default_schedule());
    const auto rate = [&](double amount) { return fmt::format("{:.1f}", amount / timings[i].seconds / 1e9); };
    table.add(item, {duration_text(timings[i].seconds), work.flops > 0 ? rate(work.flops) : "", rate(work.bytes),
                     timings[i].schedule});
  }
  return workload.title() + table.text();
}

}  // namespace

Exit bench(const Options& options, Context& context) {
  const Workload workload(options, context);
  const std::vector<Timing> timings = time_all(workload, options.schedule);
  print(options.json ? json_text(workload, timings) : text_of(workload, timings));
  return Exit::done;
}

}  // namespace samebit::cli
