#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace samebit {

enum class Strategy : std::uint8_t {
  race,        ///< Times all candidates in shared rounds, then sets the best against the incumbent.
  sequential,  ///< Sets one candidate at a time against the latest winner.
};

/// Which ops are searched. `convolution` includes its gradients.
enum class Scope : std::uint8_t { all, dense, convolution, convolution_gradients, attention, rows };

/// How a search may spend time and memory. None of it changes a bit of any result. Set fields by name.
struct TuneOptions {
  double budget_seconds = 2;  ///< For everything, compiling and qualifying included.
  Strategy strategy = Strategy::race;
  Scope scope = Scope::all;
  std::size_t max_classes = SIZE_MAX;                 ///< To search, the costliest first.
  std::size_t scratch_bytes = std::size_t{16} << 30;  ///< Private memory at any one time, on the device and the host.

  int warm_ups = 1;                 ///< Samples of each candidate that come before those that count.
  int sample_pairs = 6;             ///< That decide between the incumbent and a challenger.
  double sample_seconds = 2e-3;     ///< A sample has as many launches as fill this.
  double least_improvement = 0.05;  ///< The share of the incumbent's time that a challenger must save, beyond noise.

  double calibration_share = 0.1;  ///< Of the budget, for measuring a device that has no profile yet.
  std::string profile;             ///< A device's profile as JSON, to use in place of the stored one.

  bool retune = false;                      ///< Search again among the candidates that have lost before.
  bool advise = false;                      ///< Also time settings that would change the bits. None is installed.
  const std::atomic<bool>* stop = nullptr;  ///< Ends the search as its deadline would. A signal handler may set it.

  bool operator==(const TuneOptions&) const = default;
};

enum class Effort : std::uint8_t { normal, high, highest };

/// For offline tuning, higher efforts take more samples and accept smaller improvements. `normal` is the defaults.
TuneOptions tune_options(Effort effort, double budget_seconds);

/// How a candidate left a search.
enum class Verdict : std::uint8_t {
  faster,           ///< It replaced the incumbent.
  kept,             ///< The incumbent, unbeaten.
  eliminated,       ///< Slower than the winner, or not enough faster than the incumbent.
  wrong_output,     ///< Its bits differ.
  invalid_timing,   ///< Its launch failed, or its time was not a positive number.
  out_of_time,      ///< Undecided when the search ended.
  scratch_limit,    ///< It needs more private memory than the options allow.
  device_memory,    ///< The device had no room.
  refused,          ///< By the verifier; for a caller's variant, it threw.
  compile_failure,  ///< The compiler failed, or is missing.
};

std::string_view name_of(Verdict verdict);

}  // namespace samebit
