#include "cli/run_tools.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "device/elements.hpp"
#include "io/tensor_file.hpp"

namespace samebit::cli {
namespace {

Settings collect(const std::vector<std::string>& pairs, Settings settings, const Names& known) {
  for (const std::string& pair : pairs) settings.add(pair);
  settings.require_known(known);
  return settings;
}

}  // namespace

Settings settings_of(const Options& options, const Names& known) {
  if (known.empty() && !options.settings.empty()) fail(ErrorKind::bad_input, "{} has no settings", options.subject);
  return collect(options.settings, Settings(options.subject), known);
}

Settings sources_of(const Options& options, const Names& required, const Names& optional) {
  Names known = required;
  known.insert(known.end(), optional.begin(), optional.end());
  Settings sources = collect(options.inputs, Settings(options.subject, "input"), known);
  for (const std::string_view name : required) {
    if (sources.text(name)) continue;
    fail(ErrorKind::bad_input, "{0}: the input '{1}' is missing; add --in {1}=FILE", options.subject, name);
  }
  return sources;
}

void require_output_apart(const Options& options, const std::filesystem::path& file, std::string_view input) {
  std::error_code error;
  if (equivalent(file, options.output, error)) {
    fail_in(options.output, "the output would overwrite the file of the input '{}'; name another file", input);
  }
}

Inputs load_inputs(const Options& options, const Settings& sources, const Names& names, std::string_view replaceable) {
  Inputs inputs;
  for (const std::string_view name : names) {
    const std::optional<std::string> source = sources.text(name);
    if (!source) continue;
    LoadedTensor loaded = load_tensor(*source, name);
    if (name != replaceable || !loaded.alone) require_output_apart(options, loaded.tensor.bytes.path, name);
    inputs.emplace(name, std::move(loaded.tensor));
  }
  return inputs;
}

std::byte* DeviceMemory::allocate(std::size_t bytes) {
  return buffers_.emplace_back(backend_.allocate(std::max<std::size_t>(bytes, 1))).get();
}

Tensor DeviceMemory::upload(const HostTensor& tensor) {
  std::byte* data = allocate(tensor.bytes.data.size());
  if (!tensor.bytes.data.empty()) backend_.upload(data, tensor.bytes.data.data(), tensor.bytes.data.size());
  return {data, tensor.dtype, tensor.shape};
}

// The system would grant more than it has, and then kill the process.
std::size_t host_bytes_for(std::string_view op, DType dtype, const Shape& shape) {
  const std::int64_t memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGE_SIZE);
  const std::optional<std::int64_t> count = element_count(shape);
  if (!count || *count * size_of(dtype) > memory / 2) {
    fail(ErrorKind::unsupported, "{}: an output of {} {} needs over half of this machine's memory; split the call", op,
         name_of(dtype), shape_text(shape));
  }
  return *count * size_of(dtype);
}

Tensor DeviceMemory::output(DType dtype, const Shape& shape) {
  return {allocate(host_bytes_for(op_, dtype, shape)), dtype, shape};
}

HostTensor DeviceMemory::download(const Tensor& output) const {
  backend_.synchronize(backend_.own_stream());
  return {output.dtype(), Shape(output.shape().begin(), output.shape().end()),
          own_bytes({}, read_elements(backend_, output))};
}

}  // namespace samebit::cli
