#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "contract/attention.hpp"
#include "contract/cases/inputs.hpp"

namespace samebit::cases {

using Attention = std::function<void(const AttentionCall&)>;

struct SequenceRecipe {
  int tokens = 1;
  int queries = 1;  ///< Its last tokens. Unless the call is ragged, all sequences have as many.
  int start = 0;    ///< The slot of its first token: left padding, or minus the tokens that are cropped.
  int text = 0;     ///< Which values it holds.
};

struct AttentionRecipe {
  std::vector<SequenceRecipe> sequences;
  int heads = 1, kv_heads = 1, head_size = 64;
  DType dtype = DType::f32;
  Arithmetic arithmetic;
  std::int64_t back = unlimited_reach, ahead = 0;
  float scale = 0.125F;
  Values q, k, v;
  int page_size = 0;  ///< If not 0, the cache has shuffled pages of that size.
  bool is_ragged = false, has_lse = true;
  std::uint64_t layout = 0;  ///< If not 0, the seed of each tensor's order of axes, gaps and directions.
};

enum class Role : std::uint8_t { q, k, v, out, lse };

/// Names one head of one token. A position counts from the sequence's first token.
struct HeadIndex {
  int sequence = 0, position = 0, head = 0;
};

/// A call and its memory. A value depends on the text, position, head and channel, and not on where it is stored. All
/// other memory holds NaNs.
class AttentionInputs {
 public:
  explicit AttentionInputs(AttentionRecipe recipe);
  AttentionInputs(const AttentionInputs&) = delete;
  AttentionInputs& operator=(const AttentionInputs&) = delete;

  [[nodiscard]] const AttentionCall& call() const { return call_; }

  [[nodiscard]] float get(Role role, HeadIndex index, int channel = 0) const;
  void set(Role role, HeadIndex index, int channel, float value);

  /// All the memory of out and lse, gaps included, after a run that finds them unwritten.
  std::vector<std::byte> result_of(const Attention& attention);
  /// The bits that the last run gave one query: each head's output and lse.
  [[nodiscard]] std::vector<std::uint32_t> bits_at(int sequence, int position) const;

 private:
  void set_shape();
  void make_integers();
  void make(Role role, const std::array<std::int64_t, 4>& extents);
  void fill(Role role, const Values& values);
  [[nodiscard]] DType dtype_of(Role role) const { return role == Role::lse ? DType::f32 : call_.dtype; }
  [[nodiscard]] const AttentionView& view_of(Role role) const { return views_.at(static_cast<int>(role)); }
  [[nodiscard]] std::int64_t offset_of(Role role, HeadIndex index, int channel) const;

  AttentionRecipe recipe_;
  std::uint64_t layout_state_;
  std::array<std::vector<std::byte>, 5> memory_;  // By role, as are the views.
  std::array<AttentionView, 5> views_;
  std::vector<std::int32_t> q_offsets_{0}, kv_starts_, kv_lens_, page_table_;
  AttentionCall call_;
};

}  // namespace samebit::cases
