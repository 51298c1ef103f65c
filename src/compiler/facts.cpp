#include "compiler/facts.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace samebit::ir {
namespace {

using Weight = std::function<std::int64_t(const Op&)>;

std::optional<int> trips_of(const For& loop) {
  const std::optional<int> begin = loop.begin.constant(), end = loop.end.constant(), step = loop.step.constant();
  if (!begin || !end || !step || *step < 1) return std::nullopt;
  return ceil_div(std::max(*end - *begin, 0), *step);
}

/// Both sides of a branch count, and a loop of unknown length counts once.
std::int64_t total(const Block& block, const Weight& weight) {
  constexpr std::int64_t most = std::int64_t{1} << 40;
  std::int64_t sum = 0;
  for (const Op& op : block) {
    sum += weight(op);
    if (const auto* branch = std::get_if<If>(&op.kind)) {
      sum += total(branch->body, weight) + total(branch->otherwise, weight);
    } else if (const auto* loop = std::get_if<For>(&op.kind)) {
      const std::int64_t trips = trips_of(*loop).value_or(1);
      const std::int64_t each = total(loop->body, weight);
      sum += trips > 0 && each > most / trips ? most : trips * each;
    }
    sum = std::min(sum, most);
  }
  return sum;
}

template <class Kind>
std::int64_t count(const Block& block) {
  return total(block, [](const Op& op) { return std::holds_alternative<Kind>(op.kind) ? 1 : 0; });
}

class LoopTests {
 public:
  LoopTests(const std::int32_t* scalars, bool with_unrolled) : scalars_(scalars), with_unrolled_(with_unrolled) {}

  double in(const Block& block) {
    double tests = 0;
    for (const Op& op : block) {
      if (const auto* let = std::get_if<Let>(&op.kind)) {
        values_[let->variable] = most_of(let->value);
        if (varies(let->value)) varying_.insert(let->variable);
      } else if (const auto* branch = std::get_if<If>(&op.kind)) {
        tests += in(branch->body) + in(branch->otherwise);
      } else if (const auto* loop = std::get_if<For>(&op.kind)) {
        const double span = std::max(static_cast<double>(most_of(loop->end)) - value_of(loop->begin), 0.0);
        const double trips = std::ceil(span / std::max(value_of(loop->step), 1));
        tests += trips * in(loop->body) + (with_unrolled_ || !loop->unrolled ? trips + 1 : 0);
      } else if (const auto* multiply = std::get_if<Multiply>(&op.kind); multiply != nullptr && with_unrolled_) {
        tests += multiply->rows * multiply->cols + 1;
      }
    }
    return tests;
  }

 private:
  /// Whether it depends on memory or on the block.
  [[nodiscard]] bool varies(const Expr& expr) const {
    bool found = false;
    for_each_node(expr, [&](const Node& node) {
      found |=
          node.fn == Fn::load || node.fn == Fn::block || (node.fn == Fn::variable && varying_.contains(node.value));
    });
    return found;
  }

  std::int32_t most_of(const Expr& end) {
    const bool is_capped = end->fn == Fn::minimum && varies(end->args[0]) && !varies(end->args[1]);
    return value_of(is_capped ? end->args[1] : end);
  }

  std::int32_t value_of(const Expr& expr) {
    const auto known = [&](const Node& node) {
      return node.fn == Fn::variable ? std::optional<Expr>(values_[node.value]) : std::nullopt;
    };
    return expr->type == Type::i32 ? evaluate(substitute(expr, known), scalars_) : 0;
  }

  const std::int32_t* scalars_;
  bool with_unrolled_;
  std::map<int, std::int32_t> values_;
  std::set<int> varying_;
};

}  // namespace

std::int64_t loop_tests(const Kernel& kernel, const std::int32_t* scalars, bool with_unrolled) {
  LoopTests counter(scalars, with_unrolled);
  double tests = counter.in(kernel.prologue);
  for (const Block& body : kernel.role_bodies) tests += counter.in(body);
  return static_cast<std::int64_t>(std::min(tests + counter.in(kernel.epilogue), 0x1p60));
}

std::optional<StepBarriers> barriers_per_k_step(const Kernel& kernel) {
  const For* step = nullptr;
  // Parents come first, so the last one found is innermost.
  for_each_op(kernel, [&](const Op& op) {
    const auto* loop = std::get_if<For>(&op.kind);
    if (loop != nullptr && !trips_of(*loop) && count<Multiply>(loop->body) > 0) step = loop;
  });
  if (step == nullptr) return std::nullopt;
  const std::int64_t narrow = total(step->body, [](const Op& op) {
    const auto* barrier = std::get_if<Barrier>(&op.kind);
    return barrier != nullptr && barrier->scope == Scope::warp ? 1 : 0;
  });
  const int steps = std::max(step->step.constant().value_or(1), 1);
  return StepBarriers{(count<Barrier>(step->body) - narrow) / steps, narrow / steps, count<MbarrierWait>(step->body)};
}

std::int64_t unrolled_size(const Kernel& kernel) {
  const Weight instructions = [](const Op& op) -> std::int64_t {
    const auto* multiply = std::get_if<Multiply>(&op.kind);
    return multiply != nullptr ? std::int64_t{multiply->rows} * multiply->cols : 1;
  };
  std::int64_t largest = 0;
  for (const Block& body : kernel.role_bodies) largest = std::max(largest, total(body, instructions));
  return total(kernel.prologue, instructions) + largest + total(kernel.epilogue, instructions);
}

}  // namespace samebit::ir
