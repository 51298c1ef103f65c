#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/workload.hpp"
#include "device/identity.hpp"
#include "io/host_tensor.hpp"
#include "ops/tuning.hpp"

// What `--json` prints, but for tune/report_json.hpp. Scripts depend on these fields: add to them, and never rename or
// remove one.
namespace samebit::cli {

struct DeviceReport {
  DeviceListing listing;
  bool is_default = false;
  std::string model;
  std::string toolchain;
  std::vector<ContractOffer> contracts;
  std::vector<std::string> notes;  ///< What it could do and is not used for.
};

struct RunReport {
  std::string device;
  Arithmetic arithmetic;
  std::string file;
  DType dtype;
  Shape shape;
  std::string sha256;
};

struct ScheduleReport {
  std::string name;
  Spec::Listing listing;
  Identity identity;
  bool is_default = false;
  bool tuned = false;  ///< It is the device's stored winner.
};

std::string json_text(const std::vector<DeviceReport>& devices);
std::string json_text(const RunReport& run);
std::string json_text(const Workload& workload, const std::vector<Check>& checks);
std::string json_text(const Workload& workload, const std::vector<Timing>& timings);
std::string json_text(const std::vector<ScheduleReport>& schedules);

}  // namespace samebit::cli
