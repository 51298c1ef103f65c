#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/give_up.hpp"

namespace samebit::cuda {

/// What ptxas reports for one kernel.
struct KernelResources {
  std::string entry;
  int registers = 0;
  int stack_bytes = 0;
  int spill_bytes = 0;  ///< Stores plus loads.
};

struct Compilation {
  std::string cubin;
  std::string log;
  std::vector<KernelResources> kernels;
};

using NvrtcProgram = struct OpaqueProgram*;

// Each exported symbol and its parameters; all return an nvrtcResult. The ABI test compares them with nvrtc.h.
#define SAMEBIT_NVRTC_FUNCTIONS(X)                                                                            \
  X(nvrtcVersion, int*, int*)                                                                                 \
  X(nvrtcCreateProgram, NvrtcProgram*, const char*, const char*, int, const char* const*, const char* const*) \
  X(nvrtcDestroyProgram, NvrtcProgram*)                                                                       \
  X(nvrtcCompileProgram, NvrtcProgram, int, const char* const*)                                               \
  X(nvrtcGetProgramLogSize, NvrtcProgram, std::size_t*)                                                       \
  X(nvrtcGetProgramLog, NvrtcProgram, char*)                                                                  \
  X(nvrtcGetCUBINSize, NvrtcProgram, std::size_t*)                                                            \
  X(nvrtcGetCUBIN, NvrtcProgram, char*)

/// nvrtcSetFlowCallback, which came with version 12.8.
using SetFlowCallback = int (*)(NvrtcProgram, int (*)(void*, void*), void*);

std::vector<std::string> flags_for(std::string_view architecture);

/// A hash of the source and the flags. With the compiler's name, it decides the cubin.
std::string hash_of_source(std::string_view source, std::string_view architecture);

/// The run-time compiler. It needs neither a driver nor a GPU, and compiles from many threads in parallel.
class Nvrtc {
 public:
  /// Opens the first of `files` that exists, or throws naming what to install.
  explicit Nvrtc(const std::vector<std::string>& files);

  /// `NVRTC 13.0 (109338080 bytes)`: the library's size tells apart patch releases, which report one version.
  [[nodiscard]] std::string name() const;

  /// `architecture` is a target's name. Throws with the compiler's log if the source is refused, and `GaveUp` as
  /// soon as `give_up` says so. The compiler then runs on, unheard, until its next pause; before 12.8 it has none.
  [[nodiscard]] Compilation compile(const std::string& source, std::string_view architecture,
                                    const GiveUp& give_up = {}) const;

 private:
  [[nodiscard]] Compilation compile_here(const std::string& source, std::string_view architecture,
                                         const GiveUp& cancelled) const;
  void check(int result) const;

#define SAMEBIT_DECLARE(symbol, ...) int (*symbol##_)(__VA_ARGS__) = nullptr;
  SAMEBIT_NVRTC_FUNCTIONS(SAMEBIT_DECLARE)
#undef SAMEBIT_DECLARE
  const char* (*error_string_)(int) = nullptr;
  SetFlowCallback set_flow_callback_ = nullptr;
  int major_ = 0;
  int minor_ = 0;
  std::size_t file_bytes_ = 0;
};

/// Where to look for NVRTC, in order. `SAMEBIT_NVRTC`, a file or its folder, replaces the search.
std::vector<std::string> nvrtc_search_list(int newest_major);
/// The same for a copy of samebit whose file lies in `own_folder`.
std::vector<std::string> nvrtc_search_list(int newest_major, const std::string& own_folder);

/// The installed compiler, no newer than the driver if there is one.
const Nvrtc& nvrtc();

/// Reads the report of `ptxas -v`.
std::vector<KernelResources> parse_resources(std::string_view log);

}  // namespace samebit::cuda
