#include "io/checkpoint.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/gguf.hpp"
#include "io/json.hpp"
#include "io/safetensors.hpp"

namespace samebit {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::vector<fs::path> files_ending(const fs::path& folder, std::string_view ending) {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(ending) && !name.starts_with('.')) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

// A folder may hold the same weights twice, so the usual names come first.
std::vector<fs::path> checkpoint_files(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return gguf_parts(path);
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(path / usual, error)) return {path / usual};
  }
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    if (auto files = files_ending(path, ending); !files.empty()) return files;
  }
  fail_in(path, "the folder holds no .safetensors file{}",
          files_ending(path, ".gguf").empty() ? "" : "; name a .gguf file itself");
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path) : path_(path) {
  for (const fs::path& file : checkpoint_files(path)) {
    if (extension_of(file) == ".json") {
      add_shards(file);
      continue;
    }
    StoredTensors added = Checkpoint(map_file(file)).entries_;
    entries_.merge(added);
    if (!added.empty()) fail_in(path, "tensor '{}' is in several files; name one of them", added.begin()->first);
  }
}

Checkpoint::Checkpoint(const FileBytes& file)
    : path_(file.path),
      entries_(is_gguf(file) || extension_of(file.path) == ".gguf" ? read_gguf(file) : read_safetensors(file)) {}

void Checkpoint::add_shards(const fs::path& index) {
  const json weight_map = parse_json_object(map_file(index))["weight_map"];
  if (!weight_map.is_object()) fail_in(index, "an index of shards needs a weight_map, and this file has none");
  std::map<fs::path, StoredTensors> shards;
  for (const auto& [name, value] : weight_map.get_ref<const json::object_t&>()) {
    const fs::path file = value.is_string() ? value.get<std::string>() : "";
    if (file.empty() || file.has_parent_path()) fail_in(index, "tensor '{}' must name a file beside the index", name);
    if (!shards.contains(file)) shards[file] = Checkpoint(map_file(index.parent_path() / file)).entries_;
    auto entry = shards[file].extract(name);
    if (entry.empty()) fail_in(index, "tensor '{}' should be in {}, and is not", name, file.string());
    if (!entries_.insert(std::move(entry)).inserted) fail_in(path_, "tensor '{}' is in several indexes", name);
  }
}

const StoredTensor& Checkpoint::entry(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) fail_in(path_, "there is no tensor '{}'; it holds {}", name, names_like(name));
  return found->second;
}

HostTensor Checkpoint::tensor(std::string_view name) const {
  const StoredTensor& stored = entry(name);
  if (stored.packed) {
    fail(ErrorKind::unsupported, "{}: tensor '{}' is {}, which only the b of matmul and the x of dequantize may be",
         path_.string(), name, stored.type);
  }
  if (!stored.dtype()) {
    fail(ErrorKind::unsupported,
         "{}: tensor '{}' is {}; use F32, F16, BF16, I8, I32 or I64, or for weights GGUF's Q4_0, Q4_1, Q5_0, Q5_1, "
         "Q8_0 or Q3_K to Q6_K",
         path_.string(), name, stored.type);
  }
  return aligned_tensor(*stored.dtype(), stored.shape, stored.bytes);
}

std::string Checkpoint::names_like(std::string_view wanted) const {
  constexpr std::size_t shown = 4;
  std::multimap<std::ptrdiff_t, std::string_view, std::greater<>> by_likeness;
  for (const auto& [name, stored] : entries_) {
    const auto start = std::mismatch(wanted.begin(), wanted.end(), name.begin(), name.end()).first - wanted.begin();
    const auto end = std::mismatch(wanted.rbegin(), wanted.rend(), name.rbegin(), name.rend()).first - wanted.rbegin();
    by_likeness.emplace(name.find(wanted) == std::string::npos ? start + end : 2 * std::ssize(wanted), name);
    if (by_likeness.size() > shown) by_likeness.erase(std::prev(by_likeness.end()));
  }
  std::string text;
  for (const auto& [likeness, name] : by_likeness) text += fmt::format("{}'{}'", text.empty() ? "" : ", ", name);
  if (entries_.size() > shown) text += fmt::format(" and {} more", entries_.size() - shown);
  return text.empty() ? "none" : text;
}

bool holds_safetensors(const fs::path& folder) { return !files_ending(folder, ".safetensors").empty(); }

}  // namespace samebit
