#include "peers.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/error.hpp"

namespace samebit {
namespace {

// The value of OPENBLAS_CORETYPE that would give OpenBLAS our instruction set; null if it has that already.
const char* fairer_openblas_core(std::string_view instruction_set) {
  const std::string_view core = openblas_get_corename();
  if (core == "SkylakeX" || core == "Cooperlake" || core == "SapphireRapids") return nullptr;
  if (instruction_set.starts_with("AVX3")) return "SkylakeX";
  return instruction_set == "AVX2" && core != "Haswell" && core != "Zen" ? "Haswell" : nullptr;
}

void* load_mkl(const std::string& library) {
  // OpenBLAS is linked in, and has functions of the same names.
  constexpr int mode = RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND;
  if (!library.empty()) {
    if (void* handle = dlopen(library.c_str(), mode)) return handle;
    fail(ErrorKind::bad_input, "cannot load MKL: {}", dlerror());
  }
  for (const char* name : {"libmkl_rt.so", "libmkl_rt.so.3", "libmkl_rt.so.2"}) {
    if (void* handle = dlopen(name, mode)) return handle;
  }
  return nullptr;
}

template <class Function>
Function* mkl_function(void* handle, const char* name) {
  void* address = dlsym(handle, name);
  if (address == nullptr) fail(ErrorKind::bad_input, "the library given as MKL has no {}", name);
  return reinterpret_cast<Function*>(address);
}

}  // namespace

// OpenBLAS goes by the processor's model number, and gives a model newer than itself a far slower kernel. It reads the
// override only as it is loaded, so the program has to start again. A value that the user has set is left alone.
Peer openblas(std::string_view instruction_set, char** arguments) {
  if (const char* core = fairer_openblas_core(instruction_set)) {
    if (std::getenv("OPENBLAS_CORETYPE") == nullptr) {
      setenv("OPENBLAS_CORETYPE", core, 1);
      execv("/proc/self/exe", arguments);
    }
    fmt::print("Not a fair race: OpenBLAS has {} kernels where {} would run. Unset OPENBLAS_CORETYPE.\n",
               openblas_get_corename(), core);
  }
  return {"OpenBLAS", fmt::format("{}: {} kernels", openblas_get_config(), openblas_get_corename()), cblas_sgemm,
          cblas_sgemv, openblas_set_num_threads};
}

std::optional<Peer> mkl(const std::string& library) {
  void* handle = load_mkl(library);
  if (handle == nullptr) return std::nullopt;
  std::array<char, 256> text{};
  mkl_function<void(char*, int)>(handle, "MKL_Get_Version_String")(text.data(), text.size() - 1);
  std::string version = text.data();
  version.erase(version.find_last_not_of(' ') + 1);
  return Peer{"MKL", version, mkl_function<decltype(cblas_sgemm)>(handle, "cblas_sgemm"),
              mkl_function<decltype(cblas_sgemv)>(handle, "cblas_sgemv"),
              mkl_function<void(int)>(handle, "MKL_Set_Num_Threads")};
}

}  // namespace samebit
