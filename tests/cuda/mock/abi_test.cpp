// Holds our declarations of the driver and of NVRTC to the toolkit's headers. Compiling this file is the test.
#include "backends/cuda/driver.hpp"
#include "backends/cuda/nvrtc.hpp"

// After ours, because it renames functions with macros.
#include <cuda.h>
#include <nvrtc.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "device/launch_plan.hpp"

namespace samebit::cuda {
namespace {

/// Whether two types are passed alike. Handles, and the structs checked below, are opaque.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_pointer_v<Ours> || std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (std::is_scalar_v<Ours> && std::is_scalar_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  } else {
    return std::is_scalar_v<Ours> == std::is_scalar_v<Theirs>;
  }
}

template <class... Ours, class Returned, class... Theirs>
constexpr bool alike(int (*)(Ours...), Returned (*)(Theirs...)) {
  return alike<int, Returned>() && (alike<Ours, Theirs>() && ...);
}

// If cuda.h renames a symbol, ours is an outdated version of it. The clock's is so on purpose, for drivers before 12.8.
#define TEXT(expanded) #expanded
#define EXPANDED_TEXT(symbol) std::string_view(TEXT(symbol))
#define CHECK(symbol, ...)                                                                          \
  static_assert(alike(static_cast<int (*)(__VA_ARGS__)>(nullptr), decltype(&::symbol){}), #symbol); \
  static_assert(EXPANDED_TEXT(symbol) == #symbol || std::string_view(#symbol) == "cuEventElapsedTime", #symbol);
SAMEBIT_DRIVER_FUNCTIONS(CHECK)
SAMEBIT_NVRTC_FUNCTIONS(CHECK)

#if CUDA_VERSION >= 12080
static_assert(alike(SetFlowCallback{}, decltype(&::nvrtcSetFlowCallback){}));
#endif

static_assert(error_stub_library == CUDA_ERROR_STUB_LIBRARY);
static_assert(error_no_device == CUDA_ERROR_NO_DEVICE);
static_assert(stream_non_blocking == CU_STREAM_NON_BLOCKING);
static_assert(event_record_external == CU_EVENT_RECORD_EXTERNAL);
static_assert(capture_mode_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(function_max_dynamic_shared_bytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(capture_status_none == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(pointer_memory_type == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(memory_type_host == CU_MEMORYTYPE_HOST);
static_assert(host_memory_portable_and_mapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(pointer_device_address == CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
static_assert(pointer_buffer_id == CU_POINTER_ATTRIBUTE_BUFFER_ID);
static_assert(pointer_range_start == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
static_assert(pointer_range_bytes == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
static_assert(launch_cluster_dimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(launch_programmatic_stream_serialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);

constexpr bool same(Attribute ours, CUdevice_attribute theirs) { return static_cast<int>(ours) == theirs; }
static_assert(same(Attribute::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(same(Attribute::l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
static_assert(same(Attribute::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(same(Attribute::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(same(Attribute::max_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
static_assert(same(Attribute::uses_host_page_tables, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES));

static_assert(tensor_map_bytes == sizeof(CUtensorMap) && alignof(Launch) >= alignof(CUtensorMap));
static_assert(tensor_map_i32 == CU_TENSOR_MAP_DATA_TYPE_INT32);
static_assert(tensor_map_f16 == CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
static_assert(tensor_map_f32 == CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
static_assert(tensor_map_bf16 == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
static_assert(tensor_map_tf32 == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
static_assert(tensor_map_no_interleave == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(tensor_map_promote_256_bytes == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
static_assert(tensor_map_fill_zeros == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(tensor_map_swizzle(0) == CU_TENSOR_MAP_SWIZZLE_NONE);
static_assert(tensor_map_swizzle(32) == CU_TENSOR_MAP_SWIZZLE_32B);
static_assert(tensor_map_swizzle(64) == CU_TENSOR_MAP_SWIZZLE_64B);
static_assert(tensor_map_swizzle(128) == CU_TENSOR_MAP_SWIZZLE_128B);

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, grid) == offsetof(CUlaunchConfig, gridDimX));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

}  // namespace
}  // namespace samebit::cuda
