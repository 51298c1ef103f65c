#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// Files with any header, sound or not.
namespace samebit {

inline std::string little_endian_bytes(std::size_t value, std::size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

inline std::string safetensors_bytes(std::string_view header, std::string_view data) {
  return little_endian_bytes(header.size(), 8).append(header).append(data);
}

inline std::string npy_bytes(char version, std::string_view header, std::string_view data) {
  std::string bytes = std::string("\x93NUMPY") + version + '\0';
  return bytes.append(little_endian_bytes(header.size(), version == 1 ? 2 : 4)).append(header).append(data);
}

inline std::string gguf_string(std::string_view text) { return little_endian_bytes(text.size(), 8).append(text); }

inline std::string gguf_pair(std::string_view key, std::size_t type, std::string_view value) {
  return gguf_string(key).append(little_endian_bytes(type, 4)).append(value);
}

/// One of each scalar type, and an array of arrays of strings and of numbers.
inline std::vector<std::string> gguf_pairs_of_every_type() {
  const auto array_of = [](std::size_t type) { return little_endian_bytes(type, 4) + little_endian_bytes(2, 8); };
  const std::string arrays = array_of(9) + array_of(8) + gguf_string("a") + gguf_string("") + array_of(2) + "1122";
  std::vector<std::string> pairs;
  for (const std::string& value :
       std::vector<std::string>{"1", "1", "22", "22", "4444", "4444", "4444", "\x01", gguf_string("text"), arrays,
                                "88888888", "88888888", "88888888"}) {
    pairs.push_back(gguf_pair(std::to_string(pairs.size()), pairs.size(), value));
  }
  return pairs;
}

struct GgufTensor {
  std::string name;
  std::vector<std::size_t> extents;  ///< The fastest first.
  std::size_t type = 0, offset = 0;
};

inline std::string gguf_bytes(const std::vector<std::string>& pairs, const std::vector<GgufTensor>& tensors,
                              std::string_view data, std::size_t alignment = 32, std::size_t version = 3) {
  std::string bytes = "GGUF" + little_endian_bytes(version, 4) + little_endian_bytes(tensors.size(), 8) +
                      little_endian_bytes(pairs.size(), 8);
  for (const std::string& pair : pairs) bytes += pair;
  for (const GgufTensor& tensor : tensors) {
    bytes += gguf_string(tensor.name) + little_endian_bytes(tensor.extents.size(), 4);
    for (const std::size_t extent : tensor.extents) bytes += little_endian_bytes(extent, 8);
    bytes += little_endian_bytes(tensor.type, 4) + little_endian_bytes(tensor.offset, 8);
  }
  return bytes.append((alignment - bytes.size() % alignment) % alignment, '\0').append(data);
}

}  // namespace samebit
