#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "samebit/device.hpp"
#include "samebit/tensor.hpp"
#include "samebit/tuning.hpp"

// A query's output depends on that query, the keys and values that it sees, and their positions in its sequence. So
// decode, chunked prefill and full prefill give the same bits, in any batch and from any cache.
namespace samebit {

/// Where a batch's tokens lie. The tensors are i32, and are read on the device when the call runs. Whatever they hold,
/// nothing outside the other tensors is touched. Set fields by name: later releases add more.
struct Sequences {
  /// [B]: the cache slot after each sequence's last token. Absent, the cache is full.
  std::optional<Tensor> kv_lens;
  /// [B]: the slot of each sequence's first token: its left padding, or minus the tokens that a window has cropped.
  std::optional<Tensor> kv_starts;
  /// [B, P]: slot s lies in page page_table[b, s / page_size] of caches [pages, page_size, kv_heads, D].
  std::optional<Tensor> page_table;
  /// [B + 1]: the new tokens are packed as [T, heads, D], and those of sequence b start at q_offsets[b].
  std::optional<Tensor> q_offsets;
  /// With q_offsets, the most new tokens of one sequence; any further ones are left out. 0 is T.
  std::int64_t max_queries = 0;
};

/// Set fields by name: later releases add more.
struct AttentionOptions {
  // These decide the bits.
  bool causal = false;         ///< The queries are their sequence's last tokens, and see no later one.
  std::int64_t window = 0;     ///< If not 0, a query sees only the keys that are fewer than so many tokens away.
  std::optional<float> scale;  ///< Positive. By default 1 / sqrt(D).
  std::string contract;        ///< Of both products, as for matmul.

  Sequences sequences;
  std::optional<Tensor> lse;  ///< f32, like out without its last axis: receives log(sum(exp(scale * scores))).

  // These never change a bit.
  std::string schedule;  ///< Locks one of `attention_schedules`; empty is the tuned winner, else the default.
  Stream stream = nullptr;
  std::span<std::byte> workspace;  ///< Device memory that lets a long cache spread over blocks. Never required.
};

/// softmax(scale * q k^T) v, for q and out [B, Tq, heads, D], and k and v [B, Tk, kv_heads, D], with any strides. B may
/// be left out. D is 64, 96, 128 or 256. A query that sees no key gets zeros.
void attention(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
               const AttentionOptions& options = {});

/// The schedules that can run this call, the default first. All of them give the same bits. None if it has no query.
std::vector<std::string> attention_schedules(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                                             const Tensor& out, const AttentionOptions& options = {});

/// The workspace that the call's schedule would use if it were given one.
std::size_t attention_workspace_bytes(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                                      const Tensor& out, const AttentionOptions& options = {});

/// Read fields by name: later releases add more.
struct TunedAttention {
  std::string winner;       ///< The default schedule, if nothing was decided.
  double seconds = 0;       ///< For one launch of the winner, with kv_lens the mean of three lengths; 0 if not timed.
  bool from_store = false;  ///< Nothing was left to search.
  std::string cut_short;    ///< Why the search is not finished; empty if it is.
  std::string report;       ///< Every sample and verdict, as JSON.
};

/// Times the call's schedules on private memory, and stores the fastest for later calls. The tensors give shapes,
/// strides and alignment only: they are neither read nor written, and their data may be null.
TunedAttention tune_attention(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                              const Tensor& out, const AttentionOptions& options = {}, const TuneOptions& tuning = {});

/// The same for this call and every one with fewer sequences, queries or cache slots, within one budget. The winner
/// and its time are those of the call as given.
TunedAttention tune_attention_up_to(const Device& device, const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Tensor& out, const AttentionOptions& options = {},
                                    const TuneOptions& tuning = {});

/// Writes new keys and values [B, T, kv_heads, D] to the caches, as the last tokens of their sequences: `kv_lens`
/// counts them already, so one `Sequences` serves this call and the attention after it. A token whose slot or page is
/// outside the cache is dropped.
void append_kv(const Device& device, const Tensor& k, const Tensor& v, const Tensor& k_cache, const Tensor& v_cache,
               const Sequences& sequences, Stream stream = nullptr);

}  // namespace samebit
