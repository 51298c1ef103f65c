#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "contract/attention.hpp"
#include "samebit/attention.hpp"
#include "samebit/memory.hpp"
#include "support/values.hpp"

namespace samebit::test {

/// A token's query, key and value depend on its sequence's `id` and its position alone, so cases can be compared.
struct TestSequence {
  std::int64_t keys = 1;
  std::int64_t queries = 1;  ///< The last tokens. Any beyond `keys` are left padding.
  std::int64_t start = 0;    ///< Slots of left padding, or minus the tokens that are cropped.
  int id = 0;
};

/// What the slots without a real token hold.
enum class Unused : std::uint8_t { nan, infinity, huge, ordinary };

/// The contents of `Sequences`. A tensor whose list is empty is left out.
struct SequenceIntegers {
  std::vector<std::int32_t> kv_lens, kv_starts, q_offsets, page_table;
};

struct AttentionCase {
  std::vector<TestSequence> sequences;
  std::int64_t heads = 4, kv_heads = 2;
  int head_size = 64;
  DType dtype = DType::bf16;
  std::string contract;
  bool causal = true;
  std::int64_t window = 0;
  std::optional<float> scale;
  Values values = Values::ordinary;

  std::int64_t page_size = 0;  ///< If not 0, the cache is in shuffled pages.
  std::int64_t capacity = 0;   ///< 0 is a few slots more than the longest sequence needs.
  bool packed = false;         ///< With q_offsets. Otherwise all sequences must have equally many queries.
  std::int64_t max_queries = 0;
  bool bare = false;  ///< No lengths, starts or lse: the caches are full, and one sequence has no batch axis.
  bool head_major = false;
  Placement q, k, v, out, integers;  ///< Their types are ignored.
  Unused unused = Unused::nan;
  std::function<void(SequenceIntegers&)> alter;  ///< Changes the integers once the tokens have been placed.

  [[nodiscard]] AttentionCase with(std::vector<TestSequence> others) const;
  [[nodiscard]] std::string text() const;
};

/// A guarded tensor, seen with some of its axes in another order.
struct ArrangedTensor {
  GuardedTensor stored;
  std::vector<int> axes;

  /// Within a copy of the stored bytes that starts at `base`.
  [[nodiscard]] Tensor at(const std::byte* base) const;
  /// Its own bytes, with a stride of 0 for each leading axis that it lacks of `rank`.
  [[nodiscard]] AttentionView view(int rank) const;
};

/// By the names that the library gives them.
using NamedTensors = std::map<std::string, ArrangedTensor>;

/// Copies of those of `names` that are there.
NamedTensors only(const NamedTensors& tensors, const std::vector<std::string>& names);

/// A copy of each tensor on a device, with its guard bands.
class PlacedTensors {
 public:
  PlacedTensors(const Device& device, const NamedTensors& tensors);

  [[nodiscard]] Tensor operator[](const std::string& name) const { return find(name).value(); }
  [[nodiscard]] std::optional<Tensor> find(const std::string& name) const;
  [[nodiscard]] Sequences sequences(std::int64_t max_queries) const;

  /// Replaces the contents of those that are given, which must have the same layouts.
  void upload(const NamedTensors& tensors);
  void download(NamedTensors& tensors) const;
  /// Empty if the device holds the bytes of those that are given, in and around them.
  [[nodiscard]] std::string difference(const NamedTensors& expected) const;

 private:
  std::map<std::string, std::pair<Memory, Tensor>> placed_;
};

/// The bytes of out and lse for each real query, by its sequence's id and its position.
using QueryBits = std::map<std::pair<int, std::int64_t>, std::string>;

/// Empty if the two have exactly `shared` queries in common, with equal bits.
std::string disagreement(const QueryBits& first, const QueryBits& second, std::int64_t shared);

/// A case's tensors on the host.
class AttentionTrial {
 public:
  explicit AttentionTrial(AttentionCase spec);

  [[nodiscard]] const AttentionCase& spec() const { return spec_; }
  [[nodiscard]] const NamedTensors& tensors() const { return tensors_; }
  /// `new_k` and `new_v`, the tokens that have queries, which are placed like q and out; and `k` and `v` without them.
  [[nodiscard]] NamedTensors before_appending() const;

  /// The call on `tensors`, which are this trial's or a copy of some of them.
  [[nodiscard]] AttentionCall call_on(const NamedTensors& tensors) const;
  /// out and lse by the scalar reference, under the arithmetic that the case gets on the device.
  [[nodiscard]] NamedTensors expected(const Device& device) const;
  [[nodiscard]] QueryBits bits_of(const NamedTensors& outputs) const;

 private:
  [[nodiscard]] ArrangedTensor like_q(const Placement& placement, std::int64_t heads) const;
  [[nodiscard]] ArrangedTensor cache(const std::string& name, bool has_new_tokens) const;
  [[nodiscard]] ArrangedTensor new_tokens(const std::string& cache, const Placement& placement) const;
  void number_pages();
  void write_token(const std::string& name, const AttentionView& view, std::int64_t offset, std::int64_t heads, int id,
                   std::int64_t position) const;
  /// Calls `visit` with each real query's sequence and position, and its coordinates in q.
  void for_each_query(
      const std::function<void(int id, std::int64_t position, std::int64_t first, std::int64_t second)>& visit) const;

  AttentionCase spec_;
  AttentionShape shape_;
  SequenceIntegers integers_;  ///< Before they were altered.
  GuardedTensor pool_;         ///< Each head of a token is a run of these values.
  NamedTensors tensors_;
};

/// A trial on a device, with the workspace that its schedule asks for.
class PlacedAttention {
 public:
  PlacedAttention(const Device& device, const AttentionTrial& trial, const std::string& schedule = {});

  void run(Stream stream = nullptr);
  [[nodiscard]] std::vector<std::string> schedules() const;
  /// Empty if the outputs are as expected, and nothing was written past the workspace.
  [[nodiscard]] std::string difference(const NamedTensors& expected) const;
  [[nodiscard]] QueryBits bits() const;

  PlacedTensors tensors;

 private:
  const Device& device_;
  const AttentionTrial& trial_;
  AttentionOptions options_;
  Memory workspace_;
};

}  // namespace samebit::test
