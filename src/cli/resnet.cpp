#include "cli/resnet.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "contract/conv.hpp"
#include "ops/class_text.hpp"

namespace samebit::cli {
namespace {

struct ResnetLayer {
  std::string name;
  std::string shape;  ///< As a PROBLEM spells it.
  std::int64_t count;
};

/// Those of one shape are joined.
std::vector<ResnetLayer> resnet_convolutions() {
  std::vector<ResnetLayer> layers;
  const auto add = [&](const std::string& stage, const std::string& name, int side, int channels, int filters,
                       int kernel, int stride) {
    const std::string shape = fmt::format("c={0},h={1},w={1},o={2},kernel={3},stride={4},padding={5}", channels, side,
                                          filters, kernel, stride, kernel / 2);
    const auto same = std::ranges::find(layers, shape, &ResnetLayer::shape);
    if (same == layers.end()) return layers.push_back({stage + name, shape, 1});
    ++same->count;
    if (same->name.find(name) == std::string::npos) same->name += ' ' + name;
  };
  add("", "conv1", 224, 3, 64, 7, 2);
  constexpr std::array blocks{3, 4, 6, 3};
  int side = 56, channels = 64;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const std::string stage = fmt::format("layer{}.", index + 1);
    const int width = 64 << index;
    for (int block = 0; block < blocks.at(index); ++block) {
      const int stride = block == 0 && index > 0 ? 2 : 1;
      add(stage, "conv1", side, channels, width, 1, 1);
      add(stage, "conv2", side, width, width, 3, stride);
      add(stage, "conv3", side / stride, width, 4 * width, 1, 1);
      if (block == 0) add(stage, "downsample", side, channels, 4 * width, 1, stride);
      side /= stride;
      channels = 4 * width;
    }
  }
  return layers;
}

}  // namespace

std::vector<Item> resnet_items(std::int64_t max_batch, const std::string& contract, const Settings& given) {
  const std::optional<std::int64_t> batch = given.integer("batch", 1, max_conv_extent);
  if (batch && max_batch > 0) fail(ErrorKind::bad_input, "{}: give either --set batch or --max-batch", resnet_name);
  const std::vector<std::int64_t> batches = max_batch > 0 ? batch_ladder(max_batch) : std::vector{batch.value_or(32)};
  const std::string_view dtype = name_of(dtype_setting(given, "dtype").value_or(DType::f32));
  std::vector<Item> items;
  const auto add = [&](const std::string& name, std::int64_t count, const Settings& problem) {
    items.push_back(
        {.layers = name, .count = count, .spec = spec_of(problem, contract), .settable = Item::Settable::resnet});
  };
  for (const ConvDirection direction : all_conv_directions) {
    for (const ResnetLayer& layer : resnet_convolutions()) {
      for (const std::int64_t images : batches) {
        Settings problem =
            parse_problem(fmt::format("{}:n={},{},dtype={}", name_of(direction), images, layer.shape, dtype));
        problem.add("layout=" + given.text("layout").value_or("nchw"));
        add(layer.name, layer.count, problem);
      }
    }
  }
  for (const std::int64_t images : batches)
    add("fc", 1, parse_problem(fmt::format("matmul:m={},n=1000,k=2048,dtype={},trans_b=1,bias=1", images, dtype)));
  return items;
}

}  // namespace samebit::cli
