#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/give_up.hpp"
#include "samebit/tuning.hpp"
#include "tune/deadline.hpp"
#include "tune/roofline.hpp"

namespace samebit {

struct Fault {
  std::string culprit;  ///< The candidate that ran, or an earlier one that it has shown to be wrong.
  std::string detail;
};

/// The private memory that a subject's candidates run on. Destroying it releases all of that.
class Testbed {
 public:
  virtual ~Testbed() = default;

  /// Each use of the result launches the candidate `launches` times, and returns the seconds that they took together.
  virtual std::function<double()> stopwatch(const std::string& candidate, int launches) = 0;
  /// Says what is wrong with the candidate's output. The first that passes is what later ones must equal.
  virtual std::optional<Fault> fault(const std::string& candidate) = 0;
};

/// Thrown by a subject that has found that its problem cannot be searched in the time that is left.
struct NoTime {
  std::string why;
};

/// One problem and its candidates: all that the tuner knows of an op or a device. It holds no scratch memory. Only
/// `build` is called from several threads.
class Subject {
 public:
  /// The same problem under a setting that changes its bits.
  struct Alternative {
    std::string setting;  ///< As the caller would pin it: `k_pieces=4`.
    std::unique_ptr<Subject> subject;
  };

  virtual ~Subject() = default;

  /// Problems of one class share a winner.
  [[nodiscard]] virtual std::string tuning_class() const = 0;
  [[nodiscard]] virtual Scope kind() const { return Scope::all; }
  /// Most promising first; the first is the default. Never empty.
  [[nodiscard]] virtual std::vector<std::string> candidates() const = 0;
  /// Whether a name from the store can run this very problem.
  [[nodiscard]] virtual bool allows(const std::string& candidate) const = 0;
  /// Changes when the candidate's code does. It compiles nothing, and may throw an `Error`.
  [[nodiscard]] virtual std::string source_hash(const std::string& candidate) const = 0;
  /// Whether its kernels are made for its class alone. If not, other classes mostly share the kernel of a name.
  [[nodiscard]] virtual bool has_own_kernels() const { return false; }
  [[nodiscard]] virtual Work work(const std::string& /*candidate*/) const { return {}; }
  /// All that a testbed would hold for this candidate alone. For several, it holds the most that any needs.
  [[nodiscard]] virtual double scratch_bytes(const std::string& candidate) const = 0;
  [[nodiscard]] virtual std::vector<Alternative> alternatives() const { return {}; }

  /// Verifies and compiles; quick the second time. Throws `GaveUp`, or an `Error` whose kind is `unsupported` or
  /// `bad_input` if the candidate is refused, and `device` or `internal` if it does not compile.
  virtual void build(const std::string& candidate, const GiveUp& give_up) = 0;

  /// Allocates and fills memory for `candidates`, the first of which has been built. The search will need at least
  /// `launches` launches. Throws `NoTime` or an `Error`.
  virtual std::unique_ptr<Testbed> prepare(const std::vector<std::string>& candidates, int launches,
                                           const Deadline& deadline) = 0;
};

}  // namespace samebit
