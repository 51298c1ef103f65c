#include "cli/json.hpp"
#include "cli/meter.hpp"
#include "tune/report.hpp"

namespace samebit::cli {
namespace {

std::vector<Check> check_all(const Workload& workload) {
  Meter meter;
  std::vector<Check> checks;
  for (std::size_t i = 0; i < workload.items.size(); ++i) {
    meter.begin(workload.task("checking", i, i, workload.items.size()));
    checks.push_back(workload.items[i].job->check(meter.progress()));
  }
  return checks;
}

std::string text_of(const Workload& workload, const std::vector<Check>& checks) {
  ItemTable table({">schedules", "rows rerun at m", ">against reference", "sha256", "bits"});
  for (std::size_t i = 0; i < checks.size(); ++i) {
    const Check& check = checks[i];
    std::string batch_sizes;
    for (const std::int64_t m : check.batch_sizes)
      batch_sizes += fmt::format("{}{}", batch_sizes.empty() ? "" : ",", m);
    table.add(workload.items[i], {std::to_string(check.schedules.size()), batch_sizes,
                                  fmt::format("{}/{}", check.reference_outputs, check.outputs),
                                  check.digest.substr(0, 12), check.failures.empty() ? "same" : "FAILED"});
  }
  return workload.title() + table.text();
}

Exit report_failures(const Workload& workload, const std::vector<Check>& checks) {
  Exit status = Exit::done;
  for (std::size_t i = 0; i < checks.size(); ++i) {
    for (const CheckFailure& failure : checks[i].failures) {
      say(fmt::format("{}, schedule {}: {}", workload.items[i].spec->text(), failure.schedule, failure.detail));
      if (status != Exit::bits_differ) status = failure.wrong_bits ? Exit::bits_differ : Exit::device_failure;
    }
  }
  return status;
}

}  // namespace

Exit check(const Options& options, Context& context) {
  const Workload workload(options, context);
  const std::vector<Check> checks = check_all(workload);
  print(options.json ? json_text(workload, checks) : text_of(workload, checks));
  const Exit status = report_failures(workload, checks);
  if (status == Exit::done && !options.json) {
    std::size_t runs = 0;
    std::int64_t outputs = 0;
    for (const Check& result : checks) {
      runs += result.schedules.size();
      outputs += result.reference_outputs;
    }
    print(
        fmt::format("\nEvery schedule and batch size gave the same bits: {} over {}.\n"
                    "The scalar reference gave those bits too, for the {} that it computed.\n",
                    counted(runs, "schedule"), counted(checks.size(), "shape"), counted(outputs, "output")));
  }
  return status;
}

}  // namespace samebit::cli
