#include "backends/cuda/nvrtc.hpp"

#include <link.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <utility>

#include "backends/cuda/driver.hpp"
#include "base/abandon.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/shared_library.hpp"

namespace samebit::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int oldest_known_major = 12;
constexpr int newest_known_major = 13;

SharedLibrary open_first(const std::vector<std::string>& files) {
  std::string first_failure;
  for (const std::string& file : files) {
    SharedLibrary library(file);
    if (library.is_open()) return library;
    if (first_failure.empty()) first_failure = library.failure();
  }
  fail(ErrorKind::unsupported,
       "GPU kernels are compiled by NVRTC, which was not found ({}); install version 12 or 13, no newer than the "
       "driver, with the CUDA toolkit or the Python package's extra cu12 or cu13, or set SAMEBIT_NVRTC to the path of "
       "libnvrtc.so, or run from a bundle with SAMEBIT_MODE=frozen",
       first_failure);
}

fs::path file_holding(void* symbol) {
  Dl_info where{};
  link_map* object = nullptr;
  if (dladdr1(symbol, &where, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  if (object->l_name[0] != '\0') return object->l_name;
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored);  // The loader has no name for the program itself.
}

/// The libraries of NVIDIA's wheels in the same site-packages as `package`, if that is our Python package.
std::vector<std::string> in_wheels_beside(const fs::path& package, int newest_major) {
  std::error_code ignored;
  if (package.filename() != "samebit") return {};
  std::vector<std::string> files;
  for (int major = newest_major; major >= oldest_known_major; --major) {
    const std::string wheel = major == 12 ? "cuda_nvrtc" : fmt::format("cu{}", major);
    const fs::path file = package.parent_path() / "nvidia" / wheel / "lib" / fmt::format("libnvrtc.so.{}", major);
    if (fs::exists(file, ignored)) files.push_back(file);
  }
  return files;
}

// A driver cannot load the cubins of a later major version.
int newest_loadable_major() {
  try {
    int version = 0;
    driver().cuDriverGetVersion(&version);
    return std::clamp(version / 1000, oldest_known_major, newest_known_major);
  } catch (const Error&) {
    return newest_known_major;
  }
}

/// The number in ` 40 registers`, given ` registers`; 0 if it is absent.
int number_before(std::string_view text, std::string_view unit) {
  const std::size_t end = text.find(unit);
  if (end == std::string_view::npos || end == 0) return 0;
  const std::size_t begin = text.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  std::from_chars(text.data() + begin, text.data() + end, number);
  return number;
}

int ask_to_cancel(void* cancelled, void* /*reserved*/) { return (*static_cast<const GiveUp*>(cancelled))() ? 1 : 0; }

}  // namespace

// The contract decides what is fused and keeps subnormals, so the compiler may change neither.
std::vector<std::string> flags_for(std::string_view architecture) {
  return {fmt::format("--gpu-architecture={}", architecture), "--fmad=false", "--ftz=false", "-std=c++17",
          "--ptxas-options=-v"};
}

std::string hash_of_source(std::string_view source, std::string_view architecture) {
  std::string command;
  for (const std::string& flag : flags_for(architecture)) command += flag + ' ';
  return sha256_of_fields({"cubin source", command, source});
}

Nvrtc::Nvrtc(const std::vector<std::string>& files) {
  const SharedLibrary library = open_first(files);
  const auto find = [&](const char* symbol, auto& function) {
    if (library.find(symbol, function)) return;
    fail(ErrorKind::unsupported, "the library taken for NVRTC lacks {}; set SAMEBIT_NVRTC to the path of libnvrtc.so",
         symbol);
  };
#define SAMEBIT_FIND(symbol, ...) find(#symbol, symbol##_);
  SAMEBIT_NVRTC_FUNCTIONS(SAMEBIT_FIND)
#undef SAMEBIT_FIND
  find("nvrtcGetErrorString", error_string_);
  library.find("nvrtcSetFlowCallback", set_flow_callback_);

  check(nvrtcVersion_(&major_, &minor_));
  const fs::path file = file_holding(reinterpret_cast<void*>(error_string_));
  std::error_code ignored;
  file_bytes_ = fs::file_size(file, ignored);
  if (major_ < oldest_known_major) {
    fail(ErrorKind::unsupported, "{} is {}; set SAMEBIT_NVRTC to version 12 or later", file.string(), name());
  }
  // NVRTC opens its builtins by bare name, which outside the loader's path finds them only if they are open already.
  const fs::path folder = fs::canonical(file, ignored).parent_path();
  const SharedLibrary builtins(folder / fmt::format("libnvrtc-builtins.so.{}.{}", major_, minor_));
}

std::string Nvrtc::name() const { return fmt::format("NVRTC {}.{} ({} bytes)", major_, minor_, file_bytes_); }

void Nvrtc::check(int result) const {
  if (result != 0) fail(ErrorKind::device, "{} failed: {}", name(), error_string_(result));
}

// NVRTC can be cancelled only between its phases, and one phase of a large kernel may outlast a whole deadline.
Compilation Nvrtc::compile(const std::string& source, std::string_view architecture, const GiveUp& give_up) const {
  if (!give_up) return compile_here(source, architecture, {});
  if (give_up()) throw GaveUp();
  const auto result = std::make_shared<Compilation>();
  run_or_abandon([compiler = *this, source, target = std::string(architecture),
                  result](const GiveUp& abandoned) { *result = compiler.compile_here(source, target, abandoned); },
                 give_up);
  return std::move(*result);
}

Compilation Nvrtc::compile_here(const std::string& source, std::string_view architecture,
                                const GiveUp& cancelled) const {
  NvrtcProgram program = nullptr;
  check(nvrtcCreateProgram_(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<NvrtcProgram, decltype(nvrtcDestroyProgram_)> owner(&program, nvrtcDestroyProgram_);
  const auto fetch = [&](auto get_size, auto get_bytes) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()));
    return bytes;
  };

  if (cancelled && set_flow_callback_ != nullptr) {
    check(set_flow_callback_(program, ask_to_cancel, const_cast<GiveUp*>(&cancelled)));
  }
  std::vector<std::string> words = flags_for(architecture);
  // NVRTC's own cache would duplicate ours, and a hit in it skips the report of ptxas.
  if (std::pair(major_, minor_) >= std::pair(12, 9)) words.emplace_back("--no-cache");
  std::vector<const char*> options(words.size());
  std::ranges::transform(words, options.begin(), &std::string::c_str);
  const int result = nvrtcCompileProgram_(program, static_cast<int>(options.size()), options.data());
  if (cancelled && cancelled()) throw GaveUp();
  std::string log = fetch(nvrtcGetProgramLogSize_, nvrtcGetProgramLog_);
  while (!log.empty() && (log.back() == '\0' || log.back() == '\n')) log.pop_back();
  if (result != 0 && log.find("--gpu-architecture") != std::string::npos) {
    fail(ErrorKind::unsupported, "{} does not know {}; set SAMEBIT_NVRTC to a later release, or use vulkan:N", name(),
         architecture);
  }
  if (result != 0) {
    constexpr std::size_t longest_quote = 4000;
    fail(ErrorKind::device, "{} could not compile a kernel for {} ({}):\n{}", name(), architecture,
         error_string_(result), log.substr(0, longest_quote));
  }
  return {.cubin = fetch(nvrtcGetCUBINSize_, nvrtcGetCUBIN_), .log = log, .kernels = parse_resources(log)};
}

std::vector<std::string> nvrtc_search_list(int newest_major) {
  return nvrtc_search_list(newest_major, file_holding(reinterpret_cast<void*>(&open_first)).parent_path());
}

std::vector<std::string> nvrtc_search_list(int newest_major, const std::string& own_folder) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value == nullptr ? "" : value);
  };
  std::vector<std::string> files;
  std::vector<fs::path> folders;
  std::error_code ignored;
  if (const fs::path chosen = variable("SAMEBIT_NVRTC"); chosen.empty()) {
    // Wheels come first: a bare name finds what PyTorch has loaded, and the command must pick what the module picks.
    files = in_wheels_beside(own_folder, newest_major);
    folders.emplace_back();  // A bare name searches the loader's path.
    for (const fs::path& root : {variable("CUDA_HOME"), variable("CUDA_PATH"), fs::path("/usr/local/cuda")}) {
      if (!root.empty()) folders.insert(folders.end(), {root / "lib64", root / "lib"});
    }
  } else if (fs::is_directory(chosen, ignored)) {
    folders.push_back(chosen);
  } else {
    return {chosen};
  }
  for (const fs::path& folder : folders) {
    for (int major = newest_major; major >= oldest_known_major; --major) {
      files.push_back(folder / fmt::format("libnvrtc.so.{}", major));
    }
  }
  return files;
}

const Nvrtc& nvrtc() {
  static const Nvrtc installed(nvrtc_search_list(newest_loadable_major()));
  return installed;
}

std::vector<KernelResources> parse_resources(std::string_view log) {
  constexpr std::string_view heading = "Compiling entry function '";
  std::vector<KernelResources> kernels;
  for (std::size_t at = log.find(heading); at != std::string_view::npos;) {
    const std::size_t begin = at + heading.size();
    at = log.find(heading, begin);
    const std::string_view report = log.substr(begin, at - begin);
    kernels.push_back({
        .entry = std::string(report.substr(0, report.find('\''))),
        .registers = number_before(report, " registers"),
        .stack_bytes = number_before(report, " bytes stack frame"),
        .spill_bytes = number_before(report, " bytes spill stores") + number_before(report, " bytes spill loads"),
    });
  }
  return kernels;
}

}  // namespace samebit::cuda
