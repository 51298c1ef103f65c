#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "io/stored_tensor.hpp"

namespace samebit {

/// The tensors of one safetensors or GGUF file, or of a model's shards. Opening checks every header, and reads no data.
class Checkpoint {
 public:
  /// `path` is a safetensors file, an index of shards (`*.json`), a folder that holds either, or a GGUF file. A part of
  /// a split GGUF file stands for all of them.
  explicit Checkpoint(const std::filesystem::path& path);
  explicit Checkpoint(const FileBytes& file);

  [[nodiscard]] const StoredTensors& entries() const { return entries_; }

  /// Throws if there is no such tensor.
  [[nodiscard]] const StoredTensor& entry(std::string_view name) const;
  /// Also throws if its type is no DType. The result may outlive this object.
  [[nodiscard]] HostTensor tensor(std::string_view name) const;

  /// A few of the names, for a message: those most like `wanted`.
  [[nodiscard]] std::string names_like(std::string_view wanted) const;

 private:
  void add_shards(const std::filesystem::path& index);

  std::filesystem::path path_;
  StoredTensors entries_;
};

/// Whether a folder holds any safetensors file.
bool holds_safetensors(const std::filesystem::path& folder);

}  // namespace samebit
