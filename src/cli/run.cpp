#include <optional>

#include "base/files.hpp"
#include "base/hash.hpp"
#include "cli/json.hpp"
#include "cli/meter.hpp"
#include "cli/op.hpp"
#include "io/tensor_file.hpp"
#include "io/trace_writer.hpp"

namespace samebit::cli {
namespace {

/// Records beside the file that was named, so that a run that fails leaves an older trace as it was.
class DraftTrace {
 public:
  explicit DraftTrace(const Options& options) : path_(options.trace), draft_(draft_beside(path_)) {
    if (path_.empty()) return;
    require_replaceable_trace(path_);
    std::error_code error;
    if (weakly_canonical(absolute(path_), error) == weakly_canonical(std::filesystem::absolute(options.output), error))
      fail_in(path_, "the trace and the output need a file each");
    recorder_.emplace(draft_, TraceOptions{parse_trace_level(options.trace_level)});
  }
  ~DraftTrace() {
    std::error_code ignored;
    if (recorder_) remove(draft_, ignored);
  }
  DraftTrace(const DraftTrace&) = delete;
  DraftTrace& operator=(const DraftTrace&) = delete;

  void publish() {
    if (!recorder_) return;
    recorder_->finish();
    std::error_code error;
    rename(draft_, path_, error);
    if (error) fail_in(path_, "{}", error.message());
  }

 private:
  std::filesystem::path path_, draft_;
  std::optional<Recorder> recorder_;
};

}  // namespace

Exit run(const Options& options) {
  const Op& op = op_named(options.subject);
  if (options.output == "-") fail(ErrorKind::unsupported, "run: a tensor cannot go to standard output; name a file");
  if (op.convert != nullptr) return op.convert(options);

  const std::unique_ptr<Run> prepared = op.prepare_run(options);
  require_savable(options.output, prepared->out_dtype());

  DraftTrace trace(options);
  const Device device(options.device);
  const Run::Result result = [&] {
    const Meter meter(fmt::format("running {} on {}", op.name, device.name()));
    return prepared->on(device);
  }();
  const HostTensor& out = result.tensors.front().second;
  std::vector<NamedTensor> named;
  named.reserve(result.tensors.size());
  for (const auto& [name, tensor] : result.tensors) named.push_back({name, tensor.view()});
  save_tensors(options.output, named);
  trace.publish();

  const RunReport report{device.name(), result.arithmetic, options.output,
                         out.dtype,     out.shape,         sha256(std::as_bytes(std::span(out.bytes.data)))};
  print(options.json ? json_text(report)
                     : fmt::format("{}: {} {} from {} under contract {}, sha256 {}\n", printable(report.file),
                                   name_of(report.dtype), shape_text(report.shape), report.device,
                                   contract_name(report.arithmetic), report.sha256));
  return Exit::done;
}

}  // namespace samebit::cli
