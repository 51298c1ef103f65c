#include "io/trace_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/number.hpp"
#include "io/host_tensor.hpp"

namespace samebit {
namespace {

DType any_dtype(std::string_view name) {
  for (const DType dtype : {DType::i32, DType::i64, DType::i8}) {
    if (name == name_of(dtype)) return dtype;
  }
  return parse_dtype(name);
}

}  // namespace

using trace_format::Kind;

/// A record's fields. Later releases may append more, so what is left over is ignored.
class TraceReader::Body {
 public:
  Body(const TraceReader& reader, std::string_view bytes) : reader_(reader), rest_(bytes) {}

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) reader_.damaged("a field is longer than its record");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }
  std::uint64_t number(std::uint64_t most = UINT64_MAX) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = static_cast<unsigned char>(take(1)[0]);
      value |= (byte & 0x7FU) << shift;
      if (byte < 0x80 && value <= most) return value;
      if (byte < 0x80) break;
    }
    reader_.damaged("a number is over its limit");
  }
  std::string text() { return std::string(take(number(max_text_bytes))); }
  Digest digest() {
    Digest value{};
    take(value.size()).copy(reinterpret_cast<char*>(value.data()), value.size());
    return value;
  }
  /// A list grows as its members are read, so a count reserves nothing.
  template <class Read>
  auto list(std::uint64_t most, const Read& read) {
    std::vector<decltype(read())> members;
    for (std::uint64_t left = number(most); left > 0; --left) members.push_back(read());
    return members;
  }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  static constexpr std::uint64_t max_text_bytes = 1 << 16, max_members = 256;

 private:
  const TraceReader& reader_;
  std::string_view rest_;
};

bool is_trace(const FileBytes& file) { return file.data.starts_with(trace_format::magic); }

TraceReader::TraceReader(FileBytes file) : file_(std::move(file)), position_(trace_format::first_line.size()) {
  const auto refuse_as_cut = [&] { fail_in(path(), "the trace was cut within its header, and holds nothing"); };
  if (!file_.data.empty() && trace_format::first_line.starts_with(file_.data)) refuse_as_cut();
  if (!is_trace(file_)) fail_in(path(), "this is no trace; record one with SAMEBIT_TRACE or `samebit run --trace`");
  if (!file_.data.starts_with(trace_format::first_line)) {
    const std::string_view version = file_.data.substr(trace_format::magic.size(), 8);
    fail(ErrorKind::unsupported, "{}: this is a trace of version {}, and this samebit reads version 1; use a later one",
         path().string(), version.substr(0, version.find('\n')));
  }
  const std::optional<Record> header = next_record();
  if (!header) refuse_as_cut();
  if (header->kind != Kind::header) damaged("it has no header");
  Body body(*this, header->body);
  level_ = parse_trace_level(body.text());
  recorded_by_ = body.text();
}

std::optional<TraceReader::Record> TraceReader::next_record() {
  using trace_format::check_bytes, trace_format::head_bytes;
  record_start_ = position_;
  const std::string_view rest = file_.data.substr(position_);
  if (rest.size() < head_bytes) return std::nullopt;
  // A machine that loses power may leave zeros in place of the end of a file.
  const auto is_blank_from = [&](std::size_t at) { return rest.find_first_not_of('\0', at) == std::string_view::npos; };
  const std::uint64_t head = little_endian(rest.substr(0, 8));
  if (~head != little_endian(rest.substr(8, 8))) {
    if (is_blank_from(head_bytes - 1)) return std::nullopt;
    damaged("a record's size is wrong");
  }
  const std::uint64_t size = head >> 8U;
  if (head_bytes + size + check_bytes > rest.size()) return std::nullopt;
  const Record record{static_cast<Kind>(head & 0xFFU), rest.substr(head_bytes, size)};
  const auto check = trace_format::check_of(head, record.body);
  if (rest.substr(head_bytes + size, check_bytes) != std::string_view(check.data(), check_bytes)) {
    if (is_blank_from(head_bytes + size + check_bytes / 2)) return std::nullopt;
    damaged("a record fails its checksum");
  }
  position_ += head_bytes + size + check_bytes;
  return record;
}

std::optional<TracedCall> TraceReader::next() {
  while (const std::optional<Record> record = next_record()) {
    Body body(*this, record->body);
    if (record->kind == Kind::call) {
      TracedCall call = read_call(body);
      ++calls_;
      return call;
    }
    if (record->kind == Kind::schedule) {
      schedules_.push_back(read_schedule(body));
    } else if (record->kind == Kind::contents) {
      const Digest digest = body.digest();
      stored_.emplace(digest, body.rest());
    } else if (record->kind == Kind::end) {
      if (body.number() != static_cast<std::uint64_t>(calls_)) damaged("calls are missing");
      if (position_ != file_.data.size()) damaged("something follows its end");
      is_complete_ = true;
    }
  }
  return std::nullopt;
}

TracedSchedule TraceReader::read_schedule(Body& body) const {
  const auto field = [&] { return std::pair{body.text(), body.text()}; };
  return {body.text(), body.digest(),
          body.list(Body::max_members, [&] { return body.list(Body::max_members, field); })};
}

TracedTensor TraceReader::read_tensor(Body& body) const {
  std::string name = body.text();
  const DType dtype = any_dtype(body.text());
  const std::uint64_t flags = body.number();
  const auto* address = reinterpret_cast<const void*>(body.number());
  Shape shape, strides;
  for (std::uint64_t left = body.number(Tensor::max_rank); left > 0; --left) {
    shape.push_back(static_cast<std::int64_t>(body.number()));
    strides.push_back(static_cast<std::int64_t>(body.number()));
  }
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) damaged("an extent is negative");
  TracedTensor tensor{std::move(name), Tensor(address, dtype, shape, strides), (flags & trace_format::is_output) != 0,
                      (flags & trace_format::on_host) != 0};
  if ((flags & trace_format::has_contents) == 0) return tensor;
  tensor.contents = body.digest();
  const std::optional<std::string_view> stored = elements(tensor);
  if (!stored && level_ == TraceLevel::tensors) damaged("a tensor's elements are missing");
  const std::optional<std::int64_t> count = element_count(shape);
  if (stored && (!count || std::cmp_not_equal(*count * size_of(dtype), stored->size())))
    damaged("a tensor's shape and elements disagree");
  return tensor;
}

TracedRoute TraceReader::read_route(Body& body) const {
  const std::uint64_t schedule = body.number();
  if (schedule >= schedules_.size()) damaged("a schedule is missing");
  return {&schedules_[schedule],
          body.list(Body::max_members, [&] { return static_cast<std::uint32_t>(body.number(UINT32_MAX)); }),
          body.digest(), body.digest(), body.digest()};
}

TracedCall TraceReader::read_call(Body& body) const {
  using Role = TracedSetting::Role;
  if (body.number() != static_cast<std::uint64_t>(calls_)) damaged("calls are missing or out of order");
  const auto setting = [&] {
    return TracedSetting{static_cast<Role>(body.number(static_cast<int>(Role::request))), body.text(), body.text()};
  };
  return {.index = calls_,
          .op = body.text(),
          .device = body.text(),
          .device_model = body.text(),
          .thread = static_cast<std::uint32_t>(body.number(UINT32_MAX)),
          .captured = body.number(1) != 0,
          .settings = body.list(Body::max_members, setting),
          .tensors = body.list(Body::max_members, [&] { return read_tensor(body); }),
          .routes = body.list(UINT64_MAX, [&] { return read_route(body); })};
}

std::optional<std::string_view> TraceReader::elements(const TracedTensor& tensor) const {
  const auto found = tensor.contents ? stored_.find(*tensor.contents) : stored_.end();
  return found == stored_.end() ? std::nullopt : std::optional(found->second);
}

void TraceReader::damaged(std::string_view why) const {
  fail_in(path(), "the trace is damaged at byte {0}, before call {1}: {2}; `head -c {0}` keeps what is sound",
          record_start_, calls_, why);
}

}  // namespace samebit
