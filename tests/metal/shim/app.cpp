#include "metal/shim/app.hpp"

#include <sys/personality.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <regex>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/math.hpp"

namespace samebit::test {
namespace {

using Json = nlohmann::json;

void write_file(const std::filesystem::path& path, const std::string& bytes) { std::ofstream(path) << bytes; }

/// As Metal's compiler does, it uses fast math unless it is told not to.
std::string flags_of(const Json& plan) {
  std::string flags = "-Itests/metal/shim";
  for (const std::string option : plan.at("compile_options")) {
    flags += option == "-std=metal3.0" ? " -std=c++14 -D__METAL_VERSION__=300" : " " + option;
  }
  return flags.find("-fno-fast-math") == std::string::npos ? flags + " -ffast-math" : flags;
}

/// C++ has no use for them, and cannot read one that is named like an address space.
std::string without_attributes(std::string source) {
  for (std::size_t at = 0; (at = source.find("[[", at)) != std::string::npos;)
    source.erase(at, source.find("]]", at) + 2 - at);
  return source;
}

template <class T>
void put(std::string& bytes, const Json& field, T value) {
  bytes.replace(field.at("offset"), sizeof value, reinterpret_cast<const char*>(&value), sizeof value);
}

std::string parameters_of(const Json& kernel, const Json& call) {
  std::string bytes(kernel.at("parameters").at("bytes"), '\xFF');
  for (const Json& field : kernel.at("parameters").at("fields")) {
    const auto value = [&] {
      if (field.at("holds") == "scalar") return call.at("scalars").at(field.at("scalar").get<std::string>());
      const Json& tensor = call.at("tensors").at(field.at("tensor").get<std::string>());
      return field.at("holds") == "buffer_offset" ? tensor.at("offset")
                                                  : tensor.at("strides").at(field.at("axis").get<int>());
    }();
    if (field.at("type") == "i64") put(bytes, field, value.get<std::int64_t>());
    if (field.at("type") == "i32") put(bytes, field, value.get<std::int32_t>());
    if (field.at("type") == "f32") put(bytes, field, value.get<float>());
  }
  return bytes;
}

std::int64_t threadgroups_of(const Json& kernel, const Json& call) {
  std::int64_t count = 1;
  for (const Json& axis : kernel.at("grid"))
    count *= ceil_div<std::int64_t>(extent_in(call, axis.at("extent")), axis.at("tile"));
  return count;
}

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2)
    bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  return bytes;
}

}  // namespace

std::string output_of(const std::string& command) {
  std::FILE* pipe = popen(("exec 2>&1; " + command).c_str(), "re");
  if (pipe == nullptr) fail(ErrorKind::device, "cannot start {}", command);
  std::string output;
  std::array<char, 4096> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), pipe)) output.append(chunk.data(), count);
  if (const int status = pclose(pipe); status != 0) fail(ErrorKind::device, "status {}: {:.2000}", status, output);
  return output;
}

std::int64_t extent_in(const Json& call, const Json& extent) {
  if (extent.is_array()) {
    const std::int64_t left = extent_in(call, extent.at(1)), right = extent_in(call, extent.at(2));
    if (extent.at(0) == "max") return std::max(left, right);
    if (extent.at(0) == "-") return left - right;
    return extent.at(0) == "+" ? left + right : (extent.at(0) == "*" ? left * right : left / right);
  }
  return extent.is_string() ? call.at("scalars").at(extent.get<std::string>()) : extent;
}

void check_address_spaces(const Json& plan) {
  const TemporaryFolder folder;
  write_file(folder.path() / "kernels.cpp", without_attributes(plan.at("source")));
  output_of(fmt::format("clang++ {} -DSHIM_ADDRESS_SPACES -fsyntax-only -Werror '{}/kernels.cpp'", flags_of(plan),
                        folder.path().string()));
}

MetalApp::MetalApp(Json plan) : plan_(std::move(plan)) {
  write_file(folder_.path() / "kernels.cpp", without_attributes(plan_.at("source")) + entry_points());
  output_of(
      fmt::format("'{0}' {1} -O1 -fno-strict-aliasing -fsanitize=thread,alignment -fsanitize-undefined-trap-on-error "
                  "-shared -nostdlib -fPIC '{2}/kernels.cpp' -o '{2}/kernels.so'",
                  SHIM_COMPILER, flags_of(plan_), folder_.path().string()));
}

// Each argument is bound by its attribute in the source, as Metal binds it.
std::string MetalApp::entry_points() const {
  static const std::regex parameter(R"((&?) \w+ \[\[(\w+)\(?(\d*)\)?\]\])");
  const std::string source = plan_.at("source");
  std::string text;
  for (const Json& kernel : plan_.at("kernels")) {
    const std::string entry = kernel.at("entry");
    const std::size_t start = source.find(fmt::format("[[max_total_threads_per_threadgroup({})]]\nkernel void {}(",
                                                      kernel.at("threads").get<int>(), entry));
    if (start == std::string::npos) fail(ErrorKind::device, "the source has no kernel {} of as many threads", entry);
    const std::string signature = source.substr(start, source.find('{', start) - start);
    std::string arguments;
    for (std::sregex_iterator at(signature.begin(), signature.end(), parameter), end; at != end; ++at) {
      std::string value = "lane->" + at->str(2);
      if (at->str(2) == "threadgroup" && at->str(3) == "0") value = "shim::Pointer{lane->threadgroup_memory}";
      if (at->str(2) == "buffer")
        value = fmt::format("shim::{}{{{}[{}]}}", at->str(1).empty() ? "Pointer" : "Reference", value, at->str(3));
      arguments += (arguments.empty() ? "" : ", ") + value;
    }
    text += fmt::format("extern \"C\" void run_{0}(const shim::Lane* lane) {{ {0}({1}); }}\n", entry, arguments);
  }
  return text;
}

void MetalApp::check_layouts(const Json& call) const {
  for (const Json& tensor : plan_.at("tensors")) {
    const Json& placed = call.at("tensors").at(tensor.at("name").get<std::string>());
    if (placed.at("bytes") == 0) continue;
    const std::int64_t size = tensor.at("dtype").get<std::string>().ends_with("16") ? 2 : 4;
    std::int64_t multiples = placed.at("offset");
    bool is_contiguous = true;
    for (std::size_t axis = 0; axis < tensor.at("extents").size(); ++axis) {
      const std::int64_t extent = extent_in(call, tensor.at("extents")[axis]);
      const std::int64_t stride = extent > 1 ? placed.at("strides").at(axis).get<std::int64_t>() : 0;
      if (tensor.at("contiguous_axis") == axis) is_contiguous = extent == 1 || stride == 1;
      multiples |= size * (tensor.at("contiguous_axis") == axis ? extent : stride);
    }
    if (!is_contiguous || multiples % tensor.at("alignment").get<int>() != 0)
      fail(ErrorKind::device, "{} does not lie as {} requires", placed.dump(), tensor.dump());
  }
}

void MetalApp::run(const Json& call, Buffers& buffers, shim::Arithmetic arithmetic) const {
  check_layouts(call);
  // Older ThreadSanitizers cannot start under the widest address randomisation. Children inherit this.
  personality(personality(0xFFFFFFFF) | ADDR_NO_RANDOMIZE);
  const TemporaryFolder files;
  const std::string folder = files.path();
  std::string bindings;
  for (const Json& tensor : plan_.at("tensors")) {
    const std::string name = tensor.at("name");
    if (tensor.at("use") == "workspace") buffers[name].assign(call.at("workspace_bytes").get<std::size_t>(), '\xFF');
    write_file(files.path() / name, buffers.at(name));
    bindings += fmt::format(" {} '{}/{}'", tensor.at("buffer").get<int>(), folder, name);
  }
  for (std::size_t index = 0; index < plan_.at("kernels").size(); ++index) {
    const Json& kernel = plan_.at("kernels")[index];
    const std::int64_t threadgroups = threadgroups_of(kernel, call);
    if (call.contains("blocks") && call.at("blocks").at(index) != threadgroups)
      fail(ErrorKind::device, "the call's blocks are not the {} that its grid gives", threadgroups);
    write_file(files.path() / "parameters", parameters_of(kernel, call));
    output_of(fmt::format("'{}' '{}/kernels.so' run_{} {} {} {} {} {} '{}/parameters'{}", SHIM_RUNNER,
                          folder_.path().string(), kernel.at("entry").get<std::string>(), static_cast<int>(arithmetic),
                          threadgroups, kernel.at("threads").get<int>(), kernel.at("shared_bytes").get<int>(),
                          kernel.at("parameters").at("buffer").get<int>(), folder, bindings));
  }
  for (auto& [name, bytes] : buffers) bytes = read_small_file(files.path() / name, bytes.size()).value_or("");
}

bool MetalApp::passes_check(shim::Arithmetic arithmetic) const {
  const Json& check = plan_.at("check");
  Buffers buffers, expected;
  for (const Json& tensor : plan_.at("tensors")) {
    if (tensor.at("use") == "workspace") continue;
    const std::string name = tensor.at("name");
    expected[name] = from_hex(check.at("tensors").at(name).at("hex"));
    buffers[name] = tensor.at("use") == "input" ? expected[name] : std::string(expected[name].size(), '\xFF');
  }
  run(check, buffers, arithmetic);
  return std::ranges::all_of(expected, [&](const auto& entry) { return buffers.at(entry.first) == entry.second; });
}

}  // namespace samebit::test
