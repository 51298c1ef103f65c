#include "ops/row_job.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "ops/context.hpp"
#include "ops/forecast.hpp"
#include "ops/job_subject.hpp"
#include "ops/row_plan.hpp"
#include "ops/row_testbed.hpp"

namespace samebit {
namespace {

// A few milliseconds of the scalar reference in a search, and about a tenth of a second in a check.
constexpr std::int64_t searched_elements = 1 << 14;
constexpr std::int64_t checked_elements = 1 << 19;

Job::Timer timer_for(const RowJob& job, const RowProblem& problem, const std::string& schedule) {
  auto scratch = std::make_shared<RowScratch>(scratch_for(job, problem, {&schedule, 1}));
  scratch->randomise();
  return [scratch, kernel = job.kernels().load(problem, schedule)](int launches) {
    return scratch->stopwatch(kernel, launches);
  };
}

void require_within_limit(const RowJob& job) {
  require_within_scratch_limit(job.op(), RowScratch::bytes_for(job.problem()), "use fewer rows");
}

class RowSubject final : public JobSubject<RowJob> {
 public:
  using JobSubject::JobSubject;

  [[nodiscard]] Scope kind() const override { return Scope::rows; }
  [[nodiscard]] double scratch_bytes(const std::string& name) const override {
    return RowTestbed::bytes_for(job(), name);
  }

  std::unique_ptr<Testbed> prepare(const std::vector<std::string>& names, int launches,
                                   const Deadline& deadline) override {
    require_time_for(launches, deadline, [&](std::int64_t scale) -> std::optional<TimedPart> {
      const std::int64_t rows = scale * scale, all_rows = job().size().value;
      if (rows >= all_rows) return std::nullopt;
      const Job::Timer timer = timer_for(job(), with_rows(job().problem(), rows), names.front());
      return TimedPart{[timer, stopwatch = timer(1)] { return stopwatch(); },
                       static_cast<double>(rows) / static_cast<double>(all_rows)};
    });
    return std::make_unique<RowTestbed>(job(), names, searched_elements, deadline);
  }
};

/// Runs the first, middle and last rows again among `rows` others of NaN, at other places where the op allows it.
std::optional<std::string> fault_among(std::int64_t rows, const RowJob& job, const std::string& schedule,
                                       const RowTestbed& testbed) {
  const RowScratch& whole = testbed.scratch();
  const RowProblem problem = with_rows(job.problem(), rows);
  std::map<std::int64_t, std::int64_t> sources{{0, whole.rows() - 1}, {rows - 1, whole.rows() / 2}, {rows / 2, 0}};
  if (depends_on_place(problem.op, problem.has(RowSlot::positions))) {
    const std::int64_t last = std::min(rows, whole.rows()) - 1;
    sources = {{0, 0}, {last, last}};
  }
  RowScratch moved = scratch_for(job, problem, {&schedule, 1});
  moved.randomise();
  Backend& backend = moved.backend();
  const std::span<const RowScratch::Part> parts = moved.parts();
  for (std::size_t id = 0; id < parts.size(); ++id) {
    const RowScratch::Part& part = parts[id];
    if (part.info->is_output || part.row_bytes == 0) continue;
    const std::span<std::byte> memory = part.matrix.memory();
    if (part.info->slot == RowSlot::x) backend.fill(memory.data(), poison, memory.size());
    for (const auto& [row, source] : sources) {
      backend.copy(&memory[part.first_byte + row * part.row_bytes],
                   row_in(part, whole.parts()[id].matrix.memory(), source).data(), part.row_bytes);
    }
  }
  moved.run(job.kernels().load(problem, schedule));
  const RowJudge::Outputs outputs = outputs_of(moved);
  for (std::size_t id = 0; id < parts.size(); ++id) {
    if (!parts[id].info->is_output) continue;
    for (const auto& [row, source] : sources) {
      if (auto fault = row_difference(parts[id], source, row_in(parts[id], testbed.judge().baseline()[id], source),
                                      fmt::format("but as row {} of {} it is", row, rows),
                                      row_in(parts[id], outputs[id], row))) {
        return fault;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

template class Routes<RowJob>;

RowDispatch::RowDispatch(Context& context)
    : kernels(row_kernels_for(context.backend(), context.library(), context.store().binaries(),
                              context.mode() == Mode::frozen)),
      routes(context, context.router()) {}

void require_row_arithmetic(Context& context, RowOp op) {
  if (const std::string& why = context.probes().refusal(row_arithmetic.contract, row_arithmetic.operands);
      !why.empty()) {
    fail(ErrorKind::unsupported, "{}: {}", info_of(op).name, why);
  }
}

RowJob::RowJob(Context& context, const RowProblem& problem) : JobOf(context, *context.rows().kernels, problem) {}

Job::Size RowJob::size() const { return {"rows", problem().extents[batch_axis(problem().op)]}; }

std::unique_ptr<Subject> RowJob::subject() const { return std::make_unique<RowSubject>(*this); }

std::optional<Fault> RowJob::fault_in_corner(const std::string& schedule) const {
  const RowJob corner(context(), kernels(), RowTestbed::corner_for(*this, {&schedule, 1}));
  return RowTestbed(corner, {&schedule, 1}, searched_elements, Deadline::never()).fault(schedule);
}

Job::Timer RowJob::timer(const std::string& schedule) const {
  require_within_limit(*this);
  return timer_for(*this, problem(), schedule);
}

Check RowJob::check(const Progress& progress) const {
  require_within_limit(*this);
  const Router& router = context().router();
  Check check{.schedules = router.schedules(*this)};
  RowTestbed testbed(*this, check.schedules, checked_elements, Deadline::never());
  check.outputs = size().value * outputs_per_row(problem());
  check.reference_outputs = testbed.judge().reference_rows() * outputs_per_row(problem());
  check.examine_schedules([&](const std::string& name) { build(name, {}); }, testbed, progress);
  if (testbed.judge().baseline().empty()) return check;
  std::string digests;
  for (const std::vector<std::byte>& output : testbed.judge().baseline()) digests += sha256(output);
  check.digest = sha256_of_fields({"row outputs", digests});

  for (std::size_t index = 0; index < other_batch_sizes.size(); ++index) {
    const std::int64_t rows = other_batch_sizes.at(index);
    const RowJob other(context(), kernels(), with_rows(problem(), rows));
    // A few very long rows would grow out of all proportion.
    const bool too_large = rows > size().value && RowScratch::bytes_for(other.problem()) > MatmulScratch::max_bytes / 8;
    if (rows == size().value || too_large) continue;
    if (progress) progress("batch sizes", index, other_batch_sizes.size());
    const std::string schedule = router.schedule({other});
    check.examine(schedule, [&] { return fault_among(rows, *this, schedule, testbed); });
    check.batch_sizes.push_back(rows);
  }
  return check;
}

}  // namespace samebit
