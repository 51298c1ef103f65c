#include "io/npy.hpp"

#include <algorithm>
#include <charconv>

#include "base/files.hpp"
#include "base/math.hpp"
#include "base/number.hpp"

namespace samebit {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t version_bytes = 2;

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  explicit HeaderParser(const FileBytes& text) : path_(text.path), rest_(text.data) {}

  Header parse() {
    Header header;
    list("{", "}", [&] { field(header); });
    if (!header.descr || !header.fortran_order || !header.shape) malformed("descr, fortran_order and shape");
    return header;
  }

 private:
  [[noreturn]] void malformed(std::string_view expected) const {
    fail_in(path_, "the .npy header is damaged: expected {}", expected);
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(fmt::format("'{}'", token));
  }

  template <class ReadItem>
  void list(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view quoted() {
    if (!accept("'") && !accept("\"")) malformed("a quoted string");
    const std::size_t end = rest_.find_first_of("'\"");
    if (end == std::string_view::npos) malformed("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::int64_t extent() {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) malformed("an extent");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote long integers so.
    return value;
  }

  void field(Header& header) {
    const std::string_view key = quoted();
    expect(":");
    if (key == "descr" && !header.descr) {
      if (accept("[")) fail_in(path_, "the array has named fields; save one field of float32 or float16");
      header.descr = quoted();
    } else if (key == "fortran_order" && !header.fortran_order) {
      header.fortran_order = accept("True");
      if (!*header.fortran_order) expect("False");
    } else if (key == "shape" && !header.shape) {
      header.shape.emplace();
      list("(", ")", [&] { header.shape->push_back(extent()); });
    } else {
      malformed("descr, fortran_order and shape, once each");
    }
  }

  const std::filesystem::path& path_;
  std::string_view rest_;
};

std::string descr_of(DType dtype) {
  return fmt::format("{}{}{}", size_of(dtype) == 1 ? '|' : '<', is_real(dtype) ? 'f' : 'i', size_of(dtype));
}

DType dtype_of(std::string_view descr, const std::filesystem::path& path) {
  for (const DType dtype : {DType::f32, DType::f16, DType::i32, DType::i64, DType::i8}) {
    const std::string known = descr_of(dtype);
    const bool has_order = descr.starts_with('<') || descr.starts_with('>');
    if (descr == known || (has_order && descr.substr(1) == known.substr(1))) return dtype;
  }
  if (descr.ends_with("V2")) {
    fail(ErrorKind::unsupported, "{}: the type '{}' is opaque; if it is bf16, save it as safetensors", path.string(),
         descr);
  }
  fail(ErrorKind::unsupported,
       "{}: the type '{}'{} is not float32, float16, int8, int32 or int64; convert it with .astype('{}')",
       path.string(), descr, descr.ends_with("f8") ? " (float64)" : "",
       descr.find_first_of("iu") == 1 ? "int64" : "float32");
}

std::string swap_byte_order(std::string_view data, int size) {
  std::string swapped(data);
  for (auto element = swapped.begin(); element != swapped.end(); element += size) std::reverse(element, element + size);
  return swapped;
}

std::string to_last_axis_fastest(std::string_view data, const Shape& shape, int size) {
  std::string dense(data.size(), '\0');
  const std::int64_t count = std::ssize(data) / size;
  for (std::int64_t from = 0; from < count; ++from) {
    std::int64_t to = 0;
    std::int64_t rest = from;
    for (const std::int64_t extent : shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    data.copy(&dense[to * size], size, from * size);
  }
  return dense;
}

}  // namespace

bool is_npy(const FileBytes& file) { return file.data.starts_with(magic); }

HostTensor read_npy(const FileBytes& file) {
  auto next = [&, offset = magic.size()](std::size_t size, std::string_view what) mutable {
    if (size > file.data.size() - offset) {
      fail_in(file.path, "the file is truncated: its {} takes {} bytes, and only {} are there", what, size,
              file.data.size() - offset);
    }
    return file.part(std::exchange(offset, offset + size), size);
  };
  if (!is_npy(file)) fail_in(file.path, "this is not a .npy file");
  const int version = static_cast<unsigned char>(next(version_bytes, "version").data.front());
  if (version < 1 || version > 3) fail_in(file.path, "version {} of .npy is unknown; use 1, 2 or 3", version);
  const FileBytes text = next(little_endian(next(version == 1 ? 2 : 4, "header length").data), "header");
  const Header header = HeaderParser(text).parse();

  const DType dtype = dtype_of(*header.descr, file.path);
  const std::optional<std::int64_t> count = element_count(*header.shape);
  if (!count) fail_in(file.path, "the shape {} is too large", shape_text(*header.shape));
  FileBytes body = next(*count * size_of(dtype), "data");
  if (const auto extra = file.data.end() - body.data.end(); extra > 0) {
    fail_in(file.path, "{} bytes follow the array of shape {}", extra, shape_text(*header.shape));
  }
  if (header.descr->starts_with('>')) body = own_bytes(file.path, swap_byte_order(body.data, size_of(dtype)));
  HostTensor tensor = aligned_tensor(dtype, *header.shape, body);
  if (*header.fortran_order) {
    tensor.bytes = own_bytes(file.path, to_last_axis_fastest(body.data, tensor.shape, size_of(dtype)));
  }
  return tensor;
}

void require_npy_type(const std::filesystem::path& path, DType dtype) {
  if (dtype != DType::bf16) return;
  fail(ErrorKind::unsupported, "{}: .npy cannot hold bf16; write a .safetensors file, or set out_dtype=f32",
       path.string());
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  require_npy_type(path, tensor.dtype());
  std::string extents;
  for (const std::int64_t extent : tensor.shape()) extents += fmt::format("{}, ", extent);
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", descr_of(tensor.dtype()), extents);
  // The data begins at a multiple of 64 bytes, after a newline.
  constexpr std::size_t before_header = magic.size() + version_bytes + 2;
  header.resize(round_up<std::size_t>(before_header + header.size() + 1, 64) - before_header, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  publish_file(path, {magic, version_and_length, header, dense_bytes(tensor)});
}

}  // namespace samebit
