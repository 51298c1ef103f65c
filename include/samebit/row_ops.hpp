#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "samebit/device.hpp"
#include "samebit/function.hpp"
#include "samebit/tensor.hpp"
#include "samebit/tuning.hpp"

// The ops between a transformer's matmuls. Each works along the last axis of x [..., N], and gives the same bits on
// every device. Other inputs broadcast over the leading axes. An output may be the very same view as an input.
namespace samebit {

/// None of these changes a bit. Set fields by name: later releases add more.
struct RowOptions {
  std::string schedule;  ///< Locks one of `RowQuery::schedules`; empty is the tuned winner, else the default.
  Stream stream = nullptr;
  std::span<std::byte> workspace;  ///< Device memory that lets a long row spread over blocks. Never required.
};

/// Read fields by name: later releases add more.
struct TunedRows {
  std::string winner;       ///< For the last call that was noted; its default schedule, if nothing was decided.
  double seconds = 0;       ///< For one launch of the winner; 0 if it was not timed.
  bool from_store = false;  ///< Nothing was left to search.
  std::string cut_short;    ///< Why the search is not finished; empty if it is.
  std::string report;       ///< Every sample and verdict, as JSON.
};

/// Given to a row op in place of the device, it notes the call and runs nothing. The tensors give shapes, strides and
/// alignment only, and their data may be null. A call with an empty output is not noted. It is for one thread at a
/// time.
class RowQuery {
 public:
  explicit RowQuery(const Device& device);
  RowQuery(const RowQuery&) = delete;
  RowQuery& operator=(const RowQuery&) = delete;
  ~RowQuery();

  /// Those that can run the last call, the default first. All of them give the same bits.
  [[nodiscard]] std::vector<std::string> schedules() const;
  /// The stored winner of the last call's class; empty if there is none that can run the call.
  [[nodiscard]] std::string winner() const;
  /// The most that any of the calls would use, if it were given a workspace.
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// Times the schedules of all the calls on private memory, within one budget, and stores the fastest.
  TunedRows tune(const TuneOptions& tuning = {});
  /// The same for these calls and every one with fewer rows.
  TunedRows tune_up_to(const TuneOptions& tuning = {});

 private:
  friend class RowDestination;
  struct State;
  std::unique_ptr<State> state_;
};

struct RowArguments;

/// The first argument of a row op: a `Device` runs the call, and a `RowQuery` notes it.
class RowDestination {
 public:
  RowDestination(const Device& device) : device_(&device) {}  // NOLINT(*-explicit-*)
  RowDestination(RowQuery& query) : query_(&query) {}         // NOLINT(*-explicit-*)

 private:
  friend void submit(const RowDestination& on, const RowArguments& arguments, const RowOptions& options);
  void take(const RowArguments& arguments, const RowOptions& options) const;

  const Device* device_ = nullptr;
  RowQuery* query_ = nullptr;
};

/// x / sqrt(mean(x^2) + eps) * weight, for weight [N].
void rms_norm(RowDestination on, const Tensor& x, const std::optional<Tensor>& weight, const Tensor& out,
              float eps = 1e-5F, const RowOptions& options = {});

/// `rms_norm` of x + residual. That sum, in the type of x, also goes to `residual_out`.
void add_rms_norm(RowDestination on, const Tensor& x, const Tensor& residual, const std::optional<Tensor>& weight,
                  const Tensor& out, const std::optional<Tensor>& residual_out, float eps = 1e-5F,
                  const RowOptions& options = {});

/// (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, for weight and bias [N].
void layer_norm(RowDestination on, const Tensor& x, const std::optional<Tensor>& weight,
                const std::optional<Tensor>& bias, const Tensor& out, float eps = 1e-5F,
                const RowOptions& options = {});

void softmax(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options = {});
void log_softmax(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options = {});

/// The element of `log_softmax` that each row's token names, for tokens and out [...]. NaN if there is no such token.
void log_prob(RowDestination on, const Tensor& x, const Tensor& tokens, const Tensor& out,
              const RowOptions& options = {});

/// For out [...].
void sum(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options = {});
void mean(RowDestination on, const Tensor& x, const Tensor& out, const RowOptions& options = {});

/// silu(x) * up
void silu_mul(RowDestination on, const Tensor& x, const Tensor& up, const Tensor& out, const RowOptions& options = {});

enum class Approximate : std::uint8_t { none, tanh };

void gelu(RowDestination on, const Tensor& x, const Tensor& out, Approximate approximate = Approximate::none,
          const RowOptions& options = {});

/// function(x), or function(x) * factor. Only the result is rounded to the type of out.
void pointwise(RowDestination on, Function function, const Tensor& x, const std::optional<Tensor>& factor,
               const Tensor& out, const RowOptions& options = {});

/// Which elements of a head `rope` turns together, given tables of P pairs.
enum class RopePairs : std::uint8_t {
  halves,       ///< i and P + i, as in Hugging Face's Llama.
  interleaved,  ///< 2i and 2i + 1, as in GPT-J.
};

/// Turns the first 2P elements of each head of x [..., T, heads, D], for cos and sin [positions, P], and copies the
/// rest. `positions` [..., T] picks the tables' rows, and is clamped to them; with none, a token's index along T does.
void rope(RowDestination on, const Tensor& x, const Tensor& cos, const Tensor& sin,
          const std::optional<Tensor>& positions, const Tensor& out, RopePairs pairs = RopePairs::halves,
          const RowOptions& options = {});

/// Writes cos and sin [positions, P] of position * frequencies[i]. With none, frequency i is base^(-i / P).
void rope_tables(RowDestination on, const Tensor& cos, const Tensor& sin, float base = 10000,
                 const std::optional<Tensor>& frequencies = std::nullopt, const RowOptions& options = {});

/// Its tensors have a value for each row. Set fields by name: later releases add more.
struct Sampling {
  float temperature = 1;   ///< 0 takes the largest logit, and the first among equals.
  std::int64_t top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  std::optional<Tensor> seeds, positions;              ///< Integers that key a row's draw, which needs both.
  std::optional<Tensor> temperatures, top_ks, top_ps;  ///< Each replaces its namesake above.
};

/// Picks a token for each row of logits, for out [...] of i32 or i64.
void sample(RowDestination on, const Tensor& x, const Tensor& out, const Sampling& sampling,
            const RowOptions& options = {});

}  // namespace samebit
