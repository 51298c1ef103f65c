#include "ops/conv_check.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "ops/context.hpp"
#include "ops/conv_plan.hpp"
#include "ops/conv_testbed.hpp"
#include "ops/judging.hpp"

namespace samebit {
namespace {

/// About a tenth of a second of the scalar reference.
constexpr std::int64_t checked_products = 1 << 21;

/// One from each of the first buckets, and one past the usual batch.
constexpr std::array<std::int64_t, 4> other_image_counts{1, 2, 9, 33};

/// Runs the first, middle and last images again, at other places among images of NaN.
std::optional<std::string> fault_among(const ConvJob& other, const std::string& schedule, const ConvJudge& judge) {
  const ConvScratch& whole = judge.scratch();
  const ConvDirection direction = whole.problem().direction;
  const ConvTensor input = inputs_of(direction)[0], result = result_of(direction);
  const std::int64_t images = other.size().value, all = whole.problem().shape.images;
  const std::map<std::int64_t, std::int64_t> sources{{0, all - 1}, {images - 1, all / 2}, {images / 2, 0}};

  ConvScratch moved = scratch_for(other, other.problem(), {&schedule, 1});
  Backend& backend = moved.backend();
  moved.randomise();
  backend.fill(moved.rows(input).data(), poison, moved.rows(input).size());
  for (const auto& [image, source] : sources)
    backend.copy(moved.rows(input, image).data(), whole.rows(input, source).data(), whole.rows(input, source).size());
  moved.run(other.kernels().load(other.problem(), schedule));

  for (const auto& [image, source] : sources) {
    const std::vector<std::byte> found = download(backend, moved.rows(result, image));
    const std::size_t first = whole.rows(result, source).data() - whole[result].memory().data();
    if (std::ranges::equal(found, judge.baseline().subspan(first, found.size()))) continue;
    return fmt::format("image {} of {} has other bits when it runs as image {} of {}", source,
                       name_of(direction, result), image, images);
  }
  return std::nullopt;
}

/// A large image would grow out of all proportion.
bool is_worth_running(const ConvJob& other, std::int64_t own_images) {
  constexpr double most_flops = 1 << 28;
  const std::int64_t images = other.size().value;
  if (images <= own_images) return images < own_images;
  const ConvProblem& problem = other.problem();
  return (images == 2 || problem.shape.flops() <= most_flops) &&
         ConvScratch::bytes_for(other.context().backend(), problem, ConvScratch::Weights::warm) <=
             MatmulScratch::max_bytes / 8;
}

}  // namespace

Check check_conv(const ConvJob& job, const Progress& progress) {
  const ConvProblem& problem = job.problem();
  const Router& router = job.context().router();
  Check check{.schedules = router.schedules(job)};
  job.require_within_limit(check.schedules);
  ConvTestbed testbed(job, check.schedules, ConvScratch::Weights::warm, checked_products, Deadline::never());
  const ConvJudge& judge = testbed.judge();
  check.outputs = judge.outputs();
  check.reference_outputs = judge.reference_outputs();
  check.examine_schedules([&](const std::string& name) { job.build(name, {}); }, testbed, progress);
  if (judge.baseline().empty()) return check;
  check.digest = sha256(judge.baseline());
  if (problem.direction == ConvDirection::grad_weight) return check;

  for (std::size_t index = 0; index < other_image_counts.size(); ++index) {
    const ConvJob other(job.context(), job.kernels(), with_images(problem, other_image_counts.at(index)));
    if (!is_worth_running(other, problem.shape.images)) continue;
    if (progress) progress("batch sizes", index, other_image_counts.size());
    const std::string schedule = router.schedule({other, "", any_workspace});
    check.examine(schedule, [&] { return fault_among(other, schedule, judge); });
    check.batch_sizes.push_back(other.size().value);
  }
  return check;
}

}  // namespace samebit
