#include "io/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/math.hpp"
#include "io/json.hpp"

namespace samebit {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::size_t length_bytes = 8;

// Every type's name holds its width first (`F8_E4M3`, `I64`), so types that the format adds later are checked too.
int bits_of_type(std::string_view type) {
  if (type == "BOOL") return 8;
  type.remove_prefix(std::min(type.find_first_of("0123456789"), type.size()));
  const std::string_view width = type.substr(0, type.find('_'));
  for (const int bits : {4, 6, 8, 16, 32, 64}) {
    if (width == std::to_string(bits)) return bits;
  }
  return 0;
}

std::optional<Shape> whole_numbers(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape numbers;
  for (const json& number : *list) {
    if (!number.is_number_unsigned() || number.get<std::int64_t>() < 0) return std::nullopt;
    numbers.push_back(number.get<std::int64_t>());
  }
  return numbers;
}

StoredTensor read_entry(const std::string& name, const json& entry, const FileBytes& body) {
  const std::optional<Shape> shape = whole_numbers(entry, "shape");
  const std::optional<Shape> offsets = whole_numbers(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.contains("dtype") || !entry["dtype"].is_string()) {
    fail_in(body.path, "tensor '{}' needs a dtype, a shape of whole numbers and two data_offsets", name);
  }
  const std::int64_t begin = offsets->front();
  const std::int64_t end = offsets->back();
  if (end < begin) fail_in(body.path, "tensor '{}' ends at byte {}, before it begins at {}", name, end, begin);
  if (std::cmp_greater(end, body.data.size())) {
    fail_in(body.path, "the file is truncated: tensor '{}' ends at byte {} of the data, and only {} are there", name,
            end, body.data.size());
  }
  const std::optional<std::int64_t> count = element_count(*shape);
  if (!count) fail_in(body.path, "the shape {} of tensor '{}' is too large", shape_text(*shape), name);
  const auto type = entry["dtype"].get<std::string>();
  if (const std::int64_t bits = bits_of_type(type); bits != 0 && *count * bits != (end - begin) * 8) {
    fail_in(body.path, "tensor '{}' is {} {}, which takes {} bytes, but its offsets span {}", name, type,
            shape_text(*shape), *count * bits / 8, end - begin);
  }
  return {type, *shape, body.part(begin, end - begin)};
}

}  // namespace

StoredTensors read_safetensors(const FileBytes& file) {
  refuse_foreign_format(file);
  if (file.data.size() <= length_bytes) fail_in(file.path, "the file is truncated: it has {} bytes", file.data.size());
  const std::uint64_t header_bytes = little_endian(file.data.substr(0, length_bytes));
  if (header_bytes > max_json_bytes) {
    fail_in(file.path, "this is not a safetensors file, or its header is over the limit of {} bytes", max_json_bytes);
  }
  if (header_bytes > file.data.size() - length_bytes) {
    fail_in(file.path, "the file is truncated: its header takes {} bytes, and only {} are there", header_bytes,
            file.data.size() - length_bytes);
  }
  const json header = parse_json_object(file.part(length_bytes, header_bytes));
  const FileBytes body = file.part(length_bytes + header_bytes);
  StoredTensors entries;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name != "__metadata__") entries.emplace(name, read_entry(name, entry, body));
  }
  // The format demands that the tensors cover the data exactly, which also exposes a file that was appended to.
  if (const std::size_t covered = require_apart(entries); covered != body.data.size()) {
    fail_in(file.path, "{} bytes of the data belong to no tensor", body.data.size() - covered);
  }
  return entries;
}

void write_safetensors(const fs::path& path, std::span<const NamedTensor> tensors) {
  json entries = json::object();
  // All but the first are copied, so the largest should come first.
  const std::string_view first = dense_bytes(tensors.front().tensor);
  std::string others;
  std::size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t begin = std::exchange(end, end + dense_bytes(tensor).size());
    entries[std::string(name)] = {{"dtype", stored_type_of(tensor.dtype())},
                                  {"shape", Shape(tensor.shape().begin(), tensor.shape().end())},
                                  {"data_offsets", {begin, end}}};
    if (&tensor != &tensors.front().tensor) others += dense_bytes(tensor);
  }
  std::string header = entries.dump();
  header.resize(round_up(header.size(), length_bytes), ' ');
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{header.size()});
  publish_file(path, {std::string_view(length.data(), length.size()), header, first, others});
}

}  // namespace samebit
