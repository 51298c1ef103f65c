#include "io/tensor_file.hpp"

#include "io/checkpoint.hpp"
#include "io/npy.hpp"
#include "io/safetensors.hpp"

namespace samebit {
namespace {

namespace fs = std::filesystem;

// Both paths and tensor names may hold colons, so the file is the longest part that exists.
std::pair<fs::path, std::string_view> split_source(std::string_view source) {
  std::error_code error;
  if (fs::exists(source, error)) return {source, ""};
  for (std::size_t colon = source.size(); colon-- > 0;) {
    if (source[colon] == ':' && fs::exists(source.substr(0, colon), error)) {
      return {source.substr(0, colon), source.substr(colon + 1)};
    }
  }
  return {source.substr(0, source.rfind(':')), ""};
}

}  // namespace

LoadedTensor load_tensor(std::string_view source, std::string_view usual_name, Packed packed) {
  const auto [path, name] = split_source(source);
  if (std::error_code error; !fs::is_directory(path, error)) {
    const FileBytes file = map_file(path);
    refuse_foreign_format(file);
    if (is_npy(file) || extension_of(path) == ".npy") {
      if (!name.empty()) fail_in(path, "a .npy file holds one tensor with no name; leave out ':{}'", name);
      return {read_npy(file), true};
    }
  }
  const Checkpoint tensors(path);
  const bool alone = tensors.entries().size() == 1;
  if (name.empty() && !alone && !tensors.entries().contains(usual_name)) {
    fail_in(path, "say which tensor to take, as FILE:TENSOR; it holds {}", tensors.names_like(""));
  }
  std::string_view chosen = name;
  if (name.empty()) chosen = alone ? std::string_view(tensors.entries().begin()->first) : usual_name;
  if (const StoredTensor& stored = tensors.entry(chosen); stored.packed && packed == Packed::allowed) {
    return {{DType::i8, stored.shape, stored.bytes}, alone, stored.packed};
  }
  return {tensors.tensor(chosen), alone};
}

void require_savable(const fs::path& path, DType dtype) {
  require_writable(path);
  const std::string extension = extension_of(path);
  if (extension == ".npy") require_npy_type(path, dtype);
  for (const std::string_view other : {".npz", ".gguf", ".pt", ".json", ".csv"}) {
    if (extension == other) {
      fail(ErrorKind::unsupported, "cannot write '{}' as {}; name a .safetensors or .npy file", path.string(), other);
    }
  }
}

void save_tensor(const fs::path& path, std::string_view name, const Tensor& tensor) {
  const NamedTensor only{name, tensor};
  save_tensors(path, {&only, 1});
}

void save_tensors(const fs::path& path, std::span<const NamedTensor> tensors) {
  require_savable(path, tensors.front().tensor.dtype());
  if (extension_of(path) != ".npy") return write_safetensors(path, tensors);
  if (tensors.size() > 1)
    fail_in(path, "a .npy file holds one tensor, and there are {}; name a .safetensors file", tensors.size());
  write_npy(path, tensors.front().tensor);
}

}  // namespace samebit
