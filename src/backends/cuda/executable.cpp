#include "backends/cuda/executable.hpp"

#include <array>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "device/executable.hpp"

namespace samebit::cuda {
namespace {

// A library is valid in every context. None is ever unloaded, because a graph that the caller captured may outlive the
// Device; each cubin is loaded once instead.
Library library_of(Gpu& gpu, const std::string& cubin) {
  struct Slot {
    std::mutex loading;
    Library library = nullptr;
  };
  static std::mutex mutex;
  static auto* const slots = new std::map<std::string, Slot>;

  const std::string key = sha256_of_fields({"cubin", cubin});
  std::unique_lock table_lock(mutex);
  Slot& slot = (*slots)[key];
  table_lock.unlock();

  const std::scoped_lock lock(slot.loading);
  if (slot.library == nullptr) {
    const OwnWork scope(gpu);
    Library library = nullptr;
    driver().cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    slot.library = library;
  }
  return slot.library;
}

LaunchConfig config_of(unsigned blocks, unsigned threads, unsigned shared_bytes, Stream stream) {
  return {.grid = {blocks, 1, 1}, .block = {threads, 1, 1}, .shared_bytes = shared_bytes, .stream = stream};
}

int count_resident_blocks(Gpu& gpu, const LaunchPlan& plan, Function kernel) {
  Function function = nullptr;
  driver().cuKernelGetFunction(&function, kernel);
  const int multiprocessors = gpu.attribute(Attribute::multiprocessors);
  int count = 0;
  if (plan.cluster_size() == 1) {
    driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, plan.threads(), plan.shared_bytes());
    return count * multiprocessors;
  }
  // A cluster cannot straddle two groups of multiprocessors, so fewer blocks may fit than one at a time would.
  const auto size = static_cast<unsigned>(plan.cluster_size());
  LaunchAttribute cluster{.id = launch_cluster_dimension, .value = {size, 1, 1}};
  LaunchConfig config = config_of(size * multiprocessors, plan.threads(), plan.shared_bytes(), nullptr);
  config.attributes = &cluster;
  config.attribute_count = 1;
  driver().cuOccupancyMaxActiveClusters(&count, function, &config);
  return count * plan.cluster_size();
}

Result try_to_encode(const TensorMapRequest& request, std::byte* map) {
  static constexpr std::array types{tensor_map_f32, tensor_map_f16, tensor_map_bf16, tensor_map_tf32,
                                    tensor_map_i32};  // By Format.
  const int type = types.at(static_cast<std::size_t>(request.format));
  const int swizzle = tensor_map_swizzle(request.swizzle_bytes);
  if (!request.walk) {
    static constexpr std::array<unsigned, max_tensor_rank> every_element{1, 1, 1, 1};
    return driver().cuTensorMapEncodeTiled.unchecked(
        map, type, request.rank, request.data, request.extents.data(), request.stride_bytes.data(), request.box.data(),
        every_element.data(), tensor_map_no_interleave, swizzle, tensor_map_promote_256_bytes, tensor_map_fill_zeros);
  }
  const auto [height, width] = *request.walk;
  const std::array lower{width.first, height.first}, upper{width.past_end, height.past_end};
  const std::array steps{1U, static_cast<unsigned>(width.step), static_cast<unsigned>(height.step), 1U};
  return driver().cuTensorMapEncodeIm2col.unchecked(
      map, type, request.rank, request.data, request.extents.data(), request.stride_bytes.data(), lower.data(),
      upper.data(), request.box[0], request.box[1], steps.data(), tensor_map_no_interleave, swizzle,
      tensor_map_promote_256_bytes, tensor_map_fill_zeros);
}

void encode_tensor_map(const TensorMapRequest& request, std::byte* map) {
  const Result result = try_to_encode(request, map);
  if (result == 0) return;
  std::string axes = fmt::format("{} in boxes of {}", request.extents[0], request.box[0]);
  for (int axis = 1; axis < request.rank; ++axis) {
    axes += fmt::format("; {} in boxes of {}, {} bytes apart", request.extents.at(axis), request.box.at(axis),
                        request.stride_bytes.at(axis - 1));
  }
  fail(ErrorKind::device, "the CUDA driver refused a tensor map of {} at {} with a {}-byte swizzle ({}): {}",
       name_of(request.format), request.data, request.swizzle_bytes, axes, describe(result));
}

class CudaCode final : public DeviceCode {
 public:
  CudaCode(std::shared_ptr<Gpu> gpu, const Verified& verified, const std::string& cubin) : gpu_(std::move(gpu)) {
    Library library = library_of(*gpu_, cubin);
    const OwnWork scope(*gpu_);
    for (const LaunchPlan& plan : launch_plans(verified)) {
      kernels_.push_back(prepare(library, plan));
      kernels_.back().starts_early = verified.program().kernels.at(kernels_.size() - 1).starts_early;
    }
  }

  [[nodiscard]] int resident_blocks(std::size_t kernel) const override { return kernels_.at(kernel).resident_blocks; }

 private:
  struct Kernel {
    Function function;
    int resident_blocks;
    bool starts_early = false;
  };

  void enqueue(Route& route, Stream stream) const override {
    const ContextScope scope(gpu_->context_for(stream));
    const std::span launches = std::span(route.launches).first(kernels_.size());
    for (Launch& launch : launches) {
      for (int i = 0; i < launch.tensor_map_count; ++i) {
        encode_tensor_map(launch.tensor_maps.at(i), &launch.parameters.at(std::size_t{tensor_map_bytes} * i));
      }
    }
    for (std::size_t kernel = 0; kernel < launches.size(); ++kernel) {
      Launch& launch = launches[kernel];
      LaunchConfig config = config_of(launch.blocks, launch.threads, launch.shared_bytes, stream);
      LaunchAttribute early{.id = launch_programmatic_stream_serialization, .value = {1}};
      if (kernels_[kernel].starts_early) {
        config.attributes = &early;
        config.attribute_count = 1;
      }
      void* parameter = launch.parameters.data();
      driver().cuLaunchKernelEx(&config, kernels_[kernel].function, &parameter, nullptr);
    }
  }

  [[nodiscard]] Kernel prepare(Library library, const LaunchPlan& plan) const {
    Function function = nullptr;
    driver().cuLibraryGetKernel(&function, library, plan.entry().c_str());
    driver().cuKernelSetAttribute(function_max_dynamic_shared_bytes, plan.shared_bytes(), function, gpu_->handle());
    const int resident_blocks = count_resident_blocks(*gpu_, plan, function);
    if (resident_blocks == 0) {
      fail(ErrorKind::unsupported, "{} has no room for {} ({} threads, {} bytes of shared memory, clusters of {})",
           gpu_->name(), plan.entry(), plan.threads(), plan.shared_bytes(), plan.cluster_size());
    }
    return {function, resident_blocks};
  }

  std::shared_ptr<Gpu> gpu_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<DeviceCode> load_cubin(std::shared_ptr<Gpu> gpu, const Verified& verified, const std::string& cubin) {
  return std::make_unique<CudaCode>(std::move(gpu), verified, cubin);
}

}  // namespace samebit::cuda
