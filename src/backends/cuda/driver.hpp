#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "samebit/device.hpp"

// The part of the CUDA driver API that samebit uses, declared here so that it builds without the toolkit.
// tests/cuda/mock/abi_test.cpp compares every declaration with cuda.h.
namespace samebit::cuda {

using Result = int;
using DeviceHandle = int;
using Address = std::uint64_t;
using ContextHandle = struct OpaqueContext*;
using Library = struct OpaqueLibrary*;
using Function = struct OpaqueFunction*;  ///< A CUfunction, or a CUkernel, which is the same in every context.
using Event = struct OpaqueEvent*;
using Graph = struct OpaqueGraph*;
using GraphExec = struct OpaqueGraphExec*;

inline constexpr Result error_stub_library = 34;
inline constexpr Result error_no_device = 100;

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr std::uintptr_t last_special_stream = 2;  ///< Null, legacy and per-thread mean the current context's.
inline constexpr unsigned event_record_external = 1;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr int function_max_dynamic_shared_bytes = 8;
inline constexpr int capture_status_none = 0;
inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_device_address = 3;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int pointer_range_start = 11;
inline constexpr int pointer_range_bytes = 12;
inline constexpr unsigned memory_type_host = 1;
inline constexpr unsigned host_memory_portable_and_mapped = 3;
inline constexpr int launch_cluster_dimension = 4;
inline constexpr int launch_programmatic_stream_serialization = 6;

enum class Attribute : int {
  multiprocessors = 16,
  l2_bytes = 38,
  major = 75,
  minor = 76,
  max_shared_bytes = 97,
  uses_host_page_tables = 100,
};

inline constexpr int tensor_map_i32 = 3;
inline constexpr int tensor_map_f16 = 6;
inline constexpr int tensor_map_f32 = 7;
inline constexpr int tensor_map_bf16 = 9;
inline constexpr int tensor_map_tf32 = 11;
inline constexpr int tensor_map_no_interleave = 0;
inline constexpr int tensor_map_promote_256_bytes = 3;
inline constexpr int tensor_map_fill_zeros = 0;
constexpr int tensor_map_swizzle(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

struct LaunchAttribute {
  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Each exported symbol and its parameters. All of them are in every driver for CUDA 12.0 or later.
#define SAMEBIT_DRIVER_FUNCTIONS(X)                                                                                   \
  X(cuInit, unsigned)                                                                                                 \
  X(cuDriverGetVersion, int*)                                                                                         \
  X(cuGetErrorName, Result, const char**)                                                                             \
  X(cuGetErrorString, Result, const char**)                                                                           \
  X(cuDeviceGetCount, int*)                                                                                           \
  X(cuDeviceGet, DeviceHandle*, int)                                                                                  \
  X(cuDeviceGetName, char*, int, DeviceHandle)                                                                        \
  X(cuDeviceGetAttribute, int*, Attribute, DeviceHandle)                                                              \
  X(cuDevicePrimaryCtxRetain, ContextHandle*, DeviceHandle)                                                           \
  X(cuDevicePrimaryCtxRelease_v2, DeviceHandle)                                                                       \
  X(cuCtxGetCurrent, ContextHandle*)                                                                                  \
  X(cuCtxGetDevice, DeviceHandle*)                                                                                    \
  X(cuCtxPushCurrent_v2, ContextHandle)                                                                               \
  X(cuCtxPopCurrent_v2, ContextHandle*)                                                                               \
  X(cuStreamCreate, Stream*, unsigned)                                                                                \
  X(cuStreamDestroy_v2, Stream)                                                                                       \
  X(cuStreamGetCtx, Stream, ContextHandle*)                                                                           \
  X(cuStreamSynchronize, Stream)                                                                                      \
  X(cuMemAlloc_v2, Address*, std::size_t)                                                                             \
  X(cuMemHostAlloc, void**, std::size_t, unsigned)                                                                    \
  X(cuMemFreeHost, void*)                                                                                             \
  X(cuMemFree_v2, Address)                                                                                            \
  X(cuMemcpyAsync, Address, Address, std::size_t, Stream)                                                             \
  X(cuMemsetD8Async, Address, unsigned char, std::size_t, Stream)                                                     \
  X(cuPointerGetAttributes, unsigned, int*, void**, Address)                                                          \
  X(cuStreamIsCapturing, Stream, int*)                                                                                \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                                          \
  X(cuStreamBeginCapture_v2, Stream, int)                                                                             \
  X(cuStreamEndCapture, Stream, Graph*)                                                                               \
  X(cuGraphInstantiateWithFlags, GraphExec*, Graph, std::uint64_t)                                                    \
  X(cuGraphUpload, GraphExec, Stream)                                                                                 \
  X(cuGraphLaunch, GraphExec, Stream)                                                                                 \
  X(cuGraphDestroy, Graph)                                                                                            \
  X(cuGraphExecDestroy, GraphExec)                                                                                    \
  X(cuEventCreate, Event*, unsigned)                                                                                  \
  X(cuEventRecordWithFlags, Event, Stream, unsigned)                                                                  \
  X(cuEventElapsedTime, float*, Event, Event)                                                                         \
  X(cuEventDestroy_v2, Event)                                                                                         \
  X(cuLibraryLoadData, Library*, const void*, int*, void**, unsigned, int*, void**, unsigned)                         \
  X(cuLibraryGetKernel, Function*, Library, const char*)                                                              \
  X(cuKernelSetAttribute, int, int, Function, DeviceHandle)                                                           \
  X(cuKernelGetFunction, Function*, Function)                                                                         \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Function, int, std::size_t)                                    \
  X(cuOccupancyMaxActiveClusters, int*, Function, const LaunchConfig*)                                                \
  X(cuTensorMapEncodeTiled, void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*, const unsigned*, \
    const unsigned*, int, int, int, int)                                                                              \
  X(cuTensorMapEncodeIm2col, void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*, const int*,     \
    const int*, unsigned, unsigned, const unsigned*, int, int, int, int)                                              \
  X(cuLaunchKernelEx, const LaunchConfig*, Function, void**, void**)

/// The driver's own words for a result: `out of memory (CUDA_ERROR_OUT_OF_MEMORY)`.
std::string describe(Result result);

/// Throws an `ErrorKind::device` that names the function, unless the result is success.
void check(Result result, const char* function);

/// A driver function. Calling it throws on failure; destructors, and callers with more to say, use `unchecked`.
template <class... Parameters>
struct DriverFunction {
  const char* name;
  Result (*unchecked)(Parameters...);

  void operator()(Parameters... parameters) const { check(unchecked(parameters...), name); }
};

struct Driver {
#define SAMEBIT_DECLARE(symbol, ...) DriverFunction<__VA_ARGS__> symbol{#symbol, nullptr};
  SAMEBIT_DRIVER_FUNCTIONS(SAMEBIT_DECLARE)
#undef SAMEBIT_DECLARE
};

/// Finds the functions in a shared library, or throws naming what to install.
Driver load_driver(const std::string& library);

/// The installed driver. Nothing has called `cuInit` until `cuda_device_count` does.
const Driver& driver();

inline Address address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace samebit::cuda
