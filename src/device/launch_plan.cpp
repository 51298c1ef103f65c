#include "device/launch_plan.hpp"

#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace samebit {
namespace {

static_assert(sizeof(Launch::parameters) >= std::size_t{ir::max_tensor_maps} * tensor_map_bytes + sizeof(Arguments));

template <class T>
T parameter(const Launch& launch, std::size_t offset) {
  T value;
  std::memcpy(&value, &launch.parameters[offset], sizeof value);
  return value;
}

}  // namespace

LaunchPlan::LaunchPlan(const Verified& verified, int kernel) : LaunchPlan(shared_program(verified), kernel) {}

LaunchPlan::LaunchPlan(std::shared_ptr<const ir::Program> program, int kernel)
    : program_(std::move(program)),
      kernel_(&program_->kernels.at(kernel)),
      entry_(ir::entry_name(*program_, kernel)),
      layout_(program_->interface, *kernel_),
      threads_(kernel_->warps() * warp_size) {
  for (const ir::TensorMap& declared : kernel_->tensor_maps) {
    const ir::GlobalTensor& tensor = program_->interface.tensors[declared.tensor];
    Map map{.fixed = {.format = declared.format,
                      .rank = max_tensor_rank,
                      .box = {static_cast<std::uint32_t>(declared.cols), static_cast<std::uint32_t>(declared.rows),
                              static_cast<std::uint32_t>(declared.layers), 1},
                      .swizzle_bytes = declared.swizzle_bytes,
                      .walk = declared.walk},
            .tensor = declared.tensor,
            .size = static_cast<std::uint64_t>(size_of(tensor.dtype)),
            .axes = ir::map_axes(declared, tensor)};
    for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis)
      map.extents.at(axis) = Extent(tensor.extents[map.axes.at(axis)]);
    maps_.push_back(map);
  }
  const ir::WorkMap& work = kernel_->work;
  for (std::size_t axis = 0; axis < work.axes.size(); ++axis)
    work_axes_.push_back({Extent(work.axes[axis].extent), static_cast<std::uint32_t>(work.span(axis))});
}

/// 0 if there are no tiles, or too many.
inline std::uint32_t LaunchPlan::blocks_for(const Arguments& arguments, int resident_blocks) const {
  const ir::WorkMap& work = kernel_->work;
  std::int64_t blocks = work.cluster;
  for (const WorkAxis& axis : work_axes_) {
    const std::int32_t extent = axis.extent.in(arguments);
    if (extent < 1) return 0;
    blocks *= axis.span == 1 ? extent : (extent - 1U) / axis.span + 1;
    if (blocks > ir::max_tiles) return 0;
  }
  if (!work.persistent || blocks <= resident_blocks) return blocks;
  return std::max(resident_blocks / work.cluster, 1) * work.cluster;
}

// An axis of one element may come with any stride, and the driver wants a valid one.
inline std::uint64_t LaunchPlan::Map::stride_bytes(int axis, const Arguments& arguments) const {
  return size *
         (extents[axis].in(arguments) > 1 ? arguments.tensors[tensor].strides[axes[axis]] : extents[0].in(arguments));
}

inline void LaunchPlan::Map::bind(const Arguments& arguments, TensorMapRequest& request) const {
  request = fixed;
  request.data = arguments.tensors[tensor].data;
  for (int axis = 0; axis < max_tensor_rank; ++axis) {
    request.extents[axis] = extents[axis].in(arguments);
    if (axis > 0) request.stride_bytes[axis - 1] = stride_bytes(axis, arguments);
  }
}

// Field by field: a wide load of what was just stored in pieces would stall.
inline bool LaunchPlan::Map::suits(const Arguments& arguments, const TensorMapRequest& request) const {
  bool same = request.format == fixed.format && request.data == arguments.tensors[tensor].data &&
              request.rank == fixed.rank && request.swizzle_bytes == fixed.swizzle_bytes && request.walk == fixed.walk;
  for (int axis = 0; same && axis < max_tensor_rank; ++axis) {
    same = request.box[axis] == fixed.box[axis] && std::cmp_equal(request.extents[axis], extents[axis].in(arguments)) &&
           (axis == 0 || request.stride_bytes[axis - 1] == stride_bytes(axis, arguments));
  }
  return same;
}

void LaunchPlan::bind(const Arguments& arguments, int resident_blocks, Launch& launch) const {
  const TensorArgument* argument = arguments.tensors.data();
  // A fixed size is quicker. What is too much, the next tensor or the scalars overwrite.
  for (const std::size_t offset : layout_.tensors)
    std::memcpy(&launch.parameters[offset], argument++, sizeof *argument);
  std::memcpy(&launch.parameters[layout_.scalars], arguments.scalars.data(), sizeof(arguments.scalars));
  launch.tensor_map_count = 0;
  for (const Map& map : maps_) map.bind(arguments, launch.tensor_maps[launch.tensor_map_count++]);
  launch.blocks = blocks_for(arguments, resident_blocks);
  launch.threads = threads_;
  launch.shared_bytes = shared_bytes();
}

void LaunchPlan::check(const Arguments& arguments, int resident_blocks, const Launch& launch) const {
  const std::uint32_t blocks = blocks_for(arguments, resident_blocks);
  if (blocks == 0) fail(ErrorKind::unsupported, "{}: a launch needs from 1 to {} tiles", entry_, ir::max_tiles);
  if (launch.blocks != blocks || launch.threads != threads_ || launch.shared_bytes != shared_bytes())
    refuse("its grid, threads or shared memory");

  const ir::Interface& interface = program_->interface;
  for (std::size_t id = 0; id < layout_.tensors.size(); ++id) {
    const TensorArgument& argument = arguments.tensors[id];
    const std::size_t offset = layout_.tensors[id], rank = interface.tensors[id].extents.size();
    bool same = parameter<void*>(launch, offset) == argument.data;
    for (std::size_t axis = 0; axis < max_tensor_rank; ++axis)
      same &= axis >= rank || parameter<std::int64_t>(launch, offset + 8 + 8 * axis) == argument.strides[axis];
    if (!same) refuse(interface.tensors[id].name);
  }
  if (std::memcmp(&launch.parameters[layout_.scalars], arguments.scalars.data(), 4 * interface.scalars.size()) != 0)
    refuse("its scalars");
  if (launch.tensor_map_count != std::ssize(maps_)) refuse("its tensor maps");
  const TensorMapRequest* request = launch.tensor_maps.data();
  for (const Map& map : maps_) {
    if (!map.suits(arguments, *request++)) refuse("its tensor maps");
  }
}

Arguments LaunchPlan::arguments_in(const Launch& launch) const {
  const ir::Interface& interface = program_->interface;
  Arguments arguments;
  for (std::size_t id = 0; id < layout_.tensors.size(); ++id) {
    arguments.tensors[id].data = parameter<void*>(launch, layout_.tensors[id]);
    for (std::size_t axis = 0; axis < interface.tensors[id].extents.size(); ++axis)
      arguments.tensors[id].strides[axis] = parameter<std::int64_t>(launch, layout_.tensors[id] + 8 + 8 * axis);
  }
  for (std::size_t id = 0; id < interface.scalars.size(); ++id)
    arguments.scalars[id] = parameter<std::int32_t>(launch, layout_.scalars + 4 * id);
  return arguments;
}

void LaunchPlan::refuse(std::string_view what) const {
  fail(ErrorKind::internal, "{}: the launch and its route disagree about {}", entry_, what);
}

std::vector<LaunchPlan> launch_plans(const Verified& verified) {
  std::vector<LaunchPlan> plans;
  for (std::size_t kernel = 0; kernel < verified.program().kernels.size(); ++kernel)
    plans.emplace_back(verified, static_cast<int>(kernel));
  return plans;
}

std::shared_ptr<const ir::Program> shared_program(const Verified& verified) {
  return {std::make_shared<Verified>(verified), &verified.program()};
}

}  // namespace samebit
