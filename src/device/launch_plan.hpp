#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/arguments.hpp"
#include "compiler/compiler.hpp"
#include "compiler/ir/parameters.hpp"
#include "device/extent.hpp"

namespace samebit {

/// A TMA descriptor for the back end to encode. Axis 0 is the contiguous one; elements out of bounds read as
/// zero.
struct TensorMapRequest {
  Format format;  ///< tf32 rounds f32 as it loads.
  void* data;
  int rank;
  std::array<std::uint64_t, max_tensor_rank> extents;
  std::array<std::uint64_t, max_tensor_rank - 1> stride_bytes;  ///< Of axes 1 and up.
  std::array<std::uint32_t, max_tensor_rank> box;
  int swizzle_bytes;                  ///< 0, 32, 64 or 128
  std::optional<ir::PixelWalk> walk;  ///< With it, the descriptor is for the im2col mode.
};

inline constexpr int tensor_map_bytes = ir::ParameterLayout::map_bytes;

/// One kernel's launch, bound to a call.
struct Launch {
  /// The kernel's only parameter. Tensor map i goes at byte i * tensor_map_bytes; the rest is filled in.
  alignas(tensor_map_bytes) std::array<std::byte, 1024> parameters;
  std::array<TensorMapRequest, ir::max_tensor_maps> tensor_maps;
  int tensor_map_count;
  std::uint32_t blocks;  ///< Of a one-dimensional grid; a multiple of the cluster size, never 0.
  int threads;
  int shared_bytes;
};

/// How to launch one kernel of a program. All of it is derived from the program.
class LaunchPlan {
 public:
  LaunchPlan(const Verified& verified, int kernel);
  LaunchPlan(std::shared_ptr<const ir::Program> program, int kernel);

  [[nodiscard]] const std::string& entry() const { return entry_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] int shared_bytes() const { return kernel_->shared_bytes; }  ///< Dynamic.
  /// The source declares it too, so a plain launch is enough.
  [[nodiscard]] int cluster_size() const { return kernel_->work.cluster; }
  [[nodiscard]] const ir::ParameterLayout& layout() const { return layout_; }

  /// Fills in `launch`, and checks nothing. `resident_blocks` is how many blocks of this kernel the device runs at
  /// once: a persistent grid has no more.
  void bind(const Arguments& arguments, int resident_blocks, Launch& launch) const;

  /// Throws unless the geometry and the tensor maps suit the arguments, and the kernel will read these very arguments.
  void check(const Arguments& arguments, int resident_blocks, const Launch& launch) const;

  /// What the kernel will read.
  [[nodiscard]] Arguments arguments_in(const Launch& launch) const;

 private:
  /// A tensor map, with its axes in the map's order.
  struct Map {
    TensorMapRequest fixed;  ///< What no call changes.
    int tensor;
    std::uint64_t size;
    std::array<int, max_tensor_rank> axes;
    std::array<Extent, max_tensor_rank> extents;

    [[nodiscard]] std::uint64_t stride_bytes(int axis, const Arguments& arguments) const;
    void bind(const Arguments& arguments, TensorMapRequest& request) const;
    [[nodiscard]] bool suits(const Arguments& arguments, const TensorMapRequest& request) const;
  };
  struct WorkAxis {
    Extent extent;
    std::uint32_t span;
  };

  [[nodiscard]] std::uint32_t blocks_for(const Arguments& arguments, int resident_blocks) const;
  [[noreturn]] void refuse(std::string_view what) const;

  std::shared_ptr<const ir::Program> program_;
  const ir::Kernel* kernel_;
  std::string entry_;
  ir::ParameterLayout layout_;
  int threads_;
  std::vector<Map> maps_;
  std::vector<WorkAxis> work_axes_;
};

/// One plan for each kernel, in launch order.
std::vector<LaunchPlan> launch_plans(const Verified& verified);

/// The program, kept alive.
std::shared_ptr<const ir::Program> shared_program(const Verified& verified);

}  // namespace samebit
