#include "io/file_bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "io/quantities.hpp"

namespace samebit {

namespace fs = std::filesystem;

FileBytes map_file(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail_in(path, "{}", error.message());
  if (!fs::is_regular_file(status)) fail_in(path, "this is not a regular file");

  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const off_t size = file < 0 ? -1 : ::lseek(file, 0, SEEK_END);
  void* memory = size <= 0 ? MAP_FAILED : ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int cause = errno;
  if (file >= 0) ::close(file);
  if (size == 0) fail_in(path, "the file is empty");
  if (memory == MAP_FAILED) fail_in(path, "{}", std::generic_category().message(cause));
  return {path, std::string_view(static_cast<const char*>(memory), size),
          std::shared_ptr<void>(memory, [size](void* start) { ::munmap(start, size); })};
}

std::string extension_of(const fs::path& path) { return lower_case(path.extension().string()); }

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(&value));
  return value;
}

void refuse_foreign_format(const FileBytes& file) {
  if (file.data.starts_with("version https://git-lfs")) {
    fail_in(file.path, "this is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
  }
  if (file.data.starts_with("PK\x03\x04")) {
    fail(ErrorKind::unsupported,
         "{}: a zip archive (.npz, or a PyTorch pickle) is not supported; use safetensors, GGUF or .npy",
         file.path.string());
  }
}

void require_writable(const fs::path& path) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::bad_input, "cannot write '{}': {}", path.string(), why);
  };
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!path.has_filename() || fs::is_directory(status)) refuse("name a file, not a folder");
  // Publishing renames over the old file, which would replace a device or a pipe.
  if (fs::exists(status) && !fs::is_regular_file(status)) refuse("it is not a regular file");
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (::access((folder / "").c_str(), W_OK | X_OK) != 0) refuse(std::generic_category().message(errno));
}

}  // namespace samebit
