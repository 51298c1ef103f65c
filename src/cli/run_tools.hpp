#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.hpp"
#include "device/backend.hpp"
#include "io/host_tensor.hpp"
#include "io/settings.hpp"

// What the ops' parts of `samebit run` share.
namespace samebit::cli {

using Names = std::vector<std::string_view>;
using Inputs = std::map<std::string, HostTensor, std::less<>>;

/// The pairs of `--set`. Throws on a key that is not `known`.
Settings settings_of(const Options& options, const Names& known);

/// The pairs of `--in`. Throws on a name that is neither, and if a required one is missing.
Settings sources_of(const Options& options, const Names& required, const Names& optional);

/// Throws if writing the output would destroy the file of an input.
void require_output_apart(const Options& options, const std::filesystem::path& file, std::string_view input);

/// Loads those of `names` that have a source. Only a file that holds nothing but `replaceable` may be the output.
Inputs load_inputs(const Options& options, const Settings& sources, const Names& names,
                   std::string_view replaceable = {});

/// The size of a dense output. Throws if the host could not hold it.
std::size_t host_bytes_for(std::string_view op, DType dtype, const Shape& shape);

/// One call's memory on its device.
class DeviceMemory {
 public:
  DeviceMemory(Backend& backend, std::string_view op) : backend_(backend), op_(op) {}

  std::byte* allocate(std::size_t bytes);
  Tensor upload(const HostTensor& tensor);
  /// Dense. Throws if the host could not hold its copy.
  Tensor output(DType dtype, const Shape& shape);
  /// Waits for the back end's own stream.
  [[nodiscard]] HostTensor download(const Tensor& output) const;

 private:
  Backend& backend_;
  std::string op_;
  std::vector<Buffer> buffers_;
};

}  // namespace samebit::cli
