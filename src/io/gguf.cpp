#include "io/gguf.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/number.hpp"
#include "contract/packed_blocks.hpp"
#include "io/quantities.hpp"

namespace samebit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "GGUF";
constexpr std::size_t default_alignment = 32;
constexpr std::size_t max_name_bytes = 65535;
constexpr int max_nesting = 8;

/// By their number in a file. The empty ones have been withdrawn.
constexpr std::array<std::string_view, 42> tensor_types{
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0"};

/// The size of a metadata value, by the number of its type. Strings and arrays state their own.
constexpr std::array<std::size_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr std::uint64_t uint32_value = 4, string_value = 8, array_value = 9;

bool spells(std::string_view type, WeightFormat format) { return lower_case(type) == name_of(format); }

struct Listed {
  std::string_view name;
  Shape shape;
  std::uint64_t type = 0, offset = 0;
};

class GgufReader {
 public:
  explicit GgufReader(const FileBytes& file) : file_(file) {}

  StoredTensors read() && {
    refuse_foreign_format(file_);
    if (take(magic.size()) != magic) fail_in(file_.path, "this is not a GGUF file");
    check_version(number(4));
    const std::uint64_t tensor_count = number(8);
    const std::uint64_t pair_count = number(8);
    if (tensor_count > max_gguf_tensors) {
      fail_in(file_.path, "it lists {} tensors, and the limit is {}; is it damaged?", tensor_count, max_gguf_tensors);
    }
    require_room(pair_count, 13);
    for (std::uint64_t pair = 0; pair < pair_count; ++pair) read_pair();
    std::vector<Listed> listed;
    while (listed.size() < tensor_count) listed.push_back(read_listed());

    // A file without tensors need not be padded.
    const FileBytes body = file_.part(std::min(round_up(position_, alignment_), file_.data.size()));
    StoredTensors tensors;
    for (const Listed& each : listed) {
      if (!tensors.emplace(each.name, stored(each, body)).second) {
        fail_in(file_.path, "tensor '{}' appears twice", each.name);
      }
    }
    require_apart(tensors);
    return tensors;
  }

 private:
  /// So that a damaged count fails before anything is done that many times.
  void require_room(std::uint64_t count, std::size_t each) const {
    if (count > (file_.data.size() - position_) / each) {
      fail_in(file_.path, "the file is truncated or damaged: at byte {} its header needs more than the {} that follow",
              position_, file_.data.size() - position_);
    }
    if (count > (max_gguf_header_bytes - position_) / each) {
      fail_in(file_.path, "the file is damaged, or its header is over the limit of {} bytes", max_gguf_header_bytes);
    }
  }

  std::string_view take(std::uint64_t count, std::size_t each = 1) {
    require_room(count, each);
    return file_.data.substr(std::exchange(position_, position_ + count * each), count * each);
  }

  std::uint64_t number(std::size_t bytes) { return little_endian(take(bytes)); }

  std::string_view name() {
    const std::string_view text = take(number(8));
    if (text.size() > max_name_bytes) {
      fail_in(file_.path, "the header is damaged: a name has {} bytes, and the limit is {}", text.size(),
              max_name_bytes);
    }
    return text;
  }

  void check_version(std::uint64_t version) const {
    if (version == 2 || version == 3) return;
    const bool is_swapped = version == 2U << 24 || version == 3U << 24;
    fail(ErrorKind::unsupported, "{}: {} is not supported; use a little-endian file of version 2 or 3",
         file_.path.string(), is_swapped ? "big-endian GGUF" : fmt::format("version {} of GGUF", version));
  }

  void read_pair() {
    const std::string_view key = name();
    const std::uint64_t type = number(4);
    if (key != "general.alignment") return skip_values(key, type, 1, 0);
    alignment_ = type == uint32_value ? number(4) : 0;
    if (alignment_ == 0 || (alignment_ % 8 != 0 && !is_power_of_two(static_cast<std::int64_t>(alignment_)))) {
      fail_in(file_.path, "general.alignment must be a UINT32 that is a power of two or a multiple of 8");
    }
  }

  void skip_values(std::string_view key, std::uint64_t type, std::uint64_t count, int depth) {
    if (type >= value_bytes.size()) {
      fail_in(file_.path, "the header is damaged: the value of '{}' has the unknown type {}", key, type);
    }
    if (depth > max_nesting) fail_in(file_.path, "the arrays of '{}' nest deeper than {}", key, max_nesting);
    if (type != string_value && type != array_value) {
      take(count, value_bytes.at(type));
      return;
    }
    require_room(count, 8);
    for (std::uint64_t index = 0; index < count; ++index) {
      if (type == string_value) {
        take(number(8));
      } else {
        const std::uint64_t element_type = number(4);
        skip_values(key, element_type, number(8), depth + 1);
      }
    }
  }

  Listed read_listed() {
    Listed tensor{name()};
    const std::uint64_t rank = number(4);
    if (rank > Tensor::max_rank) {
      fail_in(file_.path, "tensor '{}' has {} axes; the limit is {}", tensor.name, rank, Tensor::max_rank);
    }
    // The file lists the fastest axis first.
    tensor.shape.resize(rank);
    std::generate(tensor.shape.rbegin(), tensor.shape.rend(), [&] { return static_cast<std::int64_t>(number(8)); });
    tensor.type = number(4);
    tensor.offset = number(8);
    return tensor;
  }

  [[nodiscard]] StoredTensor stored(const Listed& listed, const FileBytes& body) const {
    const bool is_known = listed.type < tensor_types.size() && !tensor_types.at(listed.type).empty();
    StoredTensor tensor{is_known ? std::string(tensor_types.at(listed.type)) : fmt::format("of type {}", listed.type),
                        listed.shape};
    for (const WeightFormat format : all_weight_formats) {
      if (spells(tensor.type, format)) tensor.packed = format;
    }
    const std::uint64_t bytes = bytes_of(listed.name, tensor);
    if (listed.offset % alignment_ != 0) {
      fail_in(file_.path, "tensor '{}' begins at byte {} of the data, which is no multiple of the alignment, {}",
              listed.name, listed.offset, alignment_);
    }
    if (listed.offset > body.data.size() || bytes > body.data.size() - listed.offset) {
      fail_in(file_.path, "the file is truncated: tensor '{}' begins at byte {} of the data{}, and only {} are there",
              listed.name, listed.offset, bytes == 0 ? "" : fmt::format(" and takes {}", bytes), body.data.size());
    }
    tensor.bytes = body.part(listed.offset, bytes);
    return tensor;
  }

  [[nodiscard]] std::uint64_t bytes_of(std::string_view name, const StoredTensor& tensor) const {
    const std::optional<std::int64_t> count = element_count(tensor.shape);
    if (!count) fail_in(file_.path, "the shape {} of tensor '{}' is too large", shape_text(tensor.shape), name);
    if (!tensor.packed) return tensor.dtype() ? *count * size_of(*tensor.dtype()) : 0;
    const BlockFormat& block = block_format(*tensor.packed);
    if (tensor.shape.empty() || tensor.shape.back() % block.weights != 0) {
      fail_in(file_.path, "tensor '{}' is {} {}, whose rows are not whole blocks of {}", name, tensor.type,
              shape_text(tensor.shape), block.weights);
    }
    return block.row_bytes(*count);
  }

  const FileBytes& file_;
  std::size_t position_ = 0;
  std::size_t alignment_ = default_alignment;
};

}  // namespace

bool is_gguf(const FileBytes& file) { return file.data.starts_with(magic); }

StoredTensors read_gguf(const FileBytes& file) { return GgufReader(file).read(); }

std::vector<fs::path> gguf_parts(const fs::path& path) {
  constexpr std::string_view pattern = "-00001-of-00001.gguf";
  const std::string name = path.string();
  const std::size_t stem = name.size() - std::min(name.size(), pattern.size());
  const auto fits = [](char given, char example) {
    return example == '0' || example == '1' ? given >= '0' && given <= '9' : given == example;
  };
  if (!std::ranges::equal(name.substr(stem), pattern, fits)) return {path};
  const int count = std::stoi(name.substr(stem + 10, 5));
  if (const int own = std::stoi(name.substr(stem + 1, 5)); own < 1 || own > count) return {path};
  std::vector<fs::path> parts;
  for (int part = 1; part <= count; ++part) {
    parts.emplace_back(fmt::format("{}-{:05}-of-{:05}.gguf", name.substr(0, stem), part, count));
  }
  return parts;
}

void write_gguf(const fs::path& path, std::string_view name, const WeightBlocks& weights) {
  const auto* type = std::ranges::find_if(tensor_types, [&](auto each) { return spells(each, weights.format); });
  if (type == tensor_types.end()) fail(ErrorKind::internal, "GGUF has no type {}", name_of(weights.format));
  std::string header(magic);
  const auto put = [&](std::uint64_t value, std::size_t bytes) {
    header.append(reinterpret_cast<const char*>(&value), bytes);
  };
  put(3, 4);  // The version.
  put(1, 8);  // Tensors.
  put(0, 8);  // Pairs of metadata.
  put(name.size(), 8);
  header += name;
  put(2, 4);  // Axes.
  put(weights.k, 8);
  put(weights.n, 8);
  put(type - tensor_types.begin(), 4);
  put(0, 8);  // The offset.
  header.resize(round_up(header.size(), default_alignment));
  const std::string_view data(reinterpret_cast<const char*>(weights.blocks.data()), weights.blocks.size());
  publish_file(path, {header, data, std::string(round_up(data.size(), default_alignment) - data.size(), '\0')});
}

}  // namespace samebit
