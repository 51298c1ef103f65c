#pragma once

#include <cblas.h>

#include <optional>
#include <string>
#include <string_view>

namespace samebit {

/// A BLAS to race against.
struct Peer {
  std::string name, version;
  decltype(&cblas_sgemm) sgemm;
  decltype(&cblas_sgemv) sgemv;
  void (*set_threads)(int count);
};

/// May start the program again with `arguments`, to give OpenBLAS its kernels for `instruction_set`.
Peer openblas(std::string_view instruction_set, char** arguments);

/// Loads `libmkl_rt` from `library`, or if that is empty, from the loader's path. Nothing if it is not on that path.
std::optional<Peer> mkl(const std::string& library);

}  // namespace samebit
