#include "mock_driver.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>

struct CUkern_st {
  std::string entry;
  int max_shared_bytes = 48 * 1024;
};

mock::State& mock::state() {
  static State state;
  return state;
}

namespace {

mock::State& state = mock::state();

CUcontext current() { return state.context_stack.empty() ? nullptr : state.context_stack.back(); }
CUresult valid_if(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
CUkern_st& kernel_of(CUfunction function) { return *reinterpret_cast<CUkernel>(function); }

template <class T>
CUresult give(T* to, T value) {
  *to = value;
  return CUDA_SUCCESS;
}

/// Runs what needs a context, and would invalidate a capture in progress.
template <class Action>
CUresult guarded(const Action& action) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (state.caller_is_capturing && state.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return action();
}

bool on_device(CUdeviceptr address, std::size_t bytes) {
  return std::ranges::any_of(state.allocations, [&](const auto& block) {
    return address >= block.first && address + bytes <= block.first + block.second;
  });
}

CUresult transfer(void* to, const void* from, std::size_t bytes, bool in_bounds) {
  return guarded([&] { return valid_if(in_bounds && std::memcpy(to, from, bytes) != nullptr); });
}

template <class Handle>
CUresult create(Handle* handle) {
  return give(handle, reinterpret_cast<Handle>(static_cast<std::uintptr_t>(++state.live_handles)));
}

CUresult destroy() {
  return guarded([] { return valid_if(state.live_handles-- > 0); });
}

}  // namespace

// cuda.h renames this to a version that drivers before 12.8 lack.
#undef cuEventElapsedTime

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuInit(unsigned) { return state.init_result; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult error, const char** name) {
  return give(name, error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr);
}
CUresult cuGetErrorString(CUresult error, const char** text) {
  return give(text, error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : nullptr);
}

CUresult cuDeviceGetCount(int* count) { return give(count, state.device_count); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { return valid_if(std::snprintf(name, size, "Mock") > 0); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<CUdevice_attribute, int> attributes{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, state.capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, state.capability % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, state.multiprocessors},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, state.shared_bytes},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
      {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 0}};
  return attributes.contains(attribute) ? give(value, attributes.at(attribute)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ++state.primary_references;
  return give(context, &state.primary[device]);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return valid_if(state.primary_references-- > 0); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }
CUresult cuCtxGetDevice(CUdevice* device) {
  return current() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : give(device, current()->device);
}
CUresult cuCtxPushCurrent(CUcontext context) { return valid_if(state.context_stack.emplace_back(context) != nullptr); }
CUresult cuCtxPopCurrent(CUcontext* context) {
  if ((*context = current()) == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  state.context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  ++state.live_handles;
  return guarded([&] { return give(stream, new CUstream_st{current()}); });
}
CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return destroy();
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) { return give(context, stream->context); }
CUresult cuStreamSynchronize(CUstream stream) {
  return guarded([&] { return valid_if(stream == nullptr || !stream->capturing); });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  if (bytes > state.largest_allocation) return CUDA_ERROR_OUT_OF_MEMORY;
  return guarded([&] {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    *address = reinterpret_cast<CUdeviceptr>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
    state.buffer_ids[*address] = ++state.last_buffer_id;
    return valid_if(state.allocations.emplace(*address, bytes).second);
  });
}
CUresult cuMemFree(CUdeviceptr address) {
  return guarded([&] {
    std::free(host(address));
    return valid_if(state.allocations.erase(address) == 1);
  });
}
CUresult cuMemHostAlloc(void** memory, std::size_t bytes, unsigned) {
  CUdeviceptr address = 0;
  const CUresult result = cuMemAlloc(&address, bytes);
  if (result == CUDA_SUCCESS) state.pinned.insert(address);
  *memory = host(address);
  return result;
}
CUresult cuMemFreeHost(void* memory) {
  const auto address = reinterpret_cast<CUdeviceptr>(memory);
  return state.pinned.erase(address) == 1 ? cuMemFree(address) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream) {
  const auto fits = [&](CUdeviceptr address) { return !on_device(address, 1) || on_device(address, bytes); };
  return transfer(host(to), host(from), bytes, fits(to) && fits(from) && (on_device(to, 1) || on_device(from, 1)));
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream) {
  return transfer(host(to), std::vector(bytes, value).data(), bytes, on_device(to, bytes));
}
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const bool known = on_device(address, 1);
  const CUdeviceptr base = known ? std::prev(state.allocations.upper_bound(address))->first : 0;
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      *static_cast<CUdeviceptr*>(values[i]) = known ? address : 0;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      const bool pinned = known && state.pinned.contains(base);
      *static_cast<unsigned*>(values[i]) = pinned ? CU_MEMORYTYPE_HOST : known ? CU_MEMORYTYPE_DEVICE : 0;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
      *static_cast<CUdeviceptr*>(values[i]) = base;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
      *static_cast<std::size_t*>(values[i]) = known ? state.allocations.at(base) : 0;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
      *static_cast<unsigned long long*>(values[i]) = known ? state.buffer_ids.at(base) : 0;
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, state.capture_mode);
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) { return give(&stream->capturing, true); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream == nullptr && state.caller_is_capturing) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  return give(status,
              stream != nullptr && stream->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  stream->capturing = false;
  return create(graph);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph, unsigned long long) {
  return create(executable);
}
CUresult cuGraphUpload(CUgraphExec, CUstream stream) { return valid_if(!stream->capturing); }
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return give(&state.graph_launches, state.graph_launches + 1); }
CUresult cuGraphDestroy(CUgraph) { return destroy(); }
CUresult cuGraphExecDestroy(CUgraphExec) { return destroy(); }
CUresult cuEventCreate(CUevent* event, unsigned) { return create(event); }
CUresult cuEventDestroy(CUevent) { return destroy(); }
CUresult cuEventRecordWithFlags(CUevent, CUstream stream, unsigned flags) {
  return valid_if(stream->capturing == (flags == CU_EVENT_RECORD_EXTERNAL));
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 250.0F); }

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option*, void**, unsigned, CUlibraryOption*,
                           void**, unsigned) {
  if (std::memcmp(code, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  return guarded([&] {
    return give(library, reinterpret_cast<CUlibrary>(static_cast<std::uintptr_t>(++state.libraries_loaded)));
  });
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char* name) {
  static std::list<CUkern_st> kernels;
  return give(kernel, &kernels.emplace_back(CUkern_st{name}));
}
CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice) {
  kernel->max_shared_bytes = value;
  return valid_if(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= state.shared_bytes);
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return guarded([&] { return give(function, reinterpret_cast<CUfunction>(kernel)); });
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int, std::size_t shared_bytes) {
  return give(blocks, static_cast<int>(shared_bytes) <= kernel_of(function).max_shared_bytes ? 1 : 0);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig* config) {
  if (config->numAttrs != 1 || config->attrs->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return valid_if(false);
  return give(clusters, state.multiprocessors / static_cast<int>(config->attrs->value.clusterDim.x) - 1);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const bool half = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  const unsigned run_bytes = box[0] * (half ? 2 : 4);
  bool valid = reinterpret_cast<std::uintptr_t>(map) % 64 == 0 && reinterpret_cast<std::uintptr_t>(data) % 16 == 0 &&
               data != nullptr && rank >= 1 && rank <= 5 && run_bytes % 16 == 0 &&
               (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || run_bytes <= 16U << swizzle);
  for (unsigned axis = 0; axis < rank; ++axis) {
    valid &=
        extents[axis] >= 1 && extents[axis] <= 1ULL << 32 && box[axis] >= 1 && box[axis] <= 256 && steps[axis] == 1;
    valid &= axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < 1ULL << 40);
  }
  state.tensor_maps.push_back(type);
  return valid_if(valid);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                                 const cuuint64_t* extents, const cuuint64_t* strides, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  bool valid = rank == 4;
  for (int side = 0; valid && side < 2; ++side) {
    valid = std::min(lower[side], upper[side]) >= -128 && std::max(lower[side], upper[side]) <= 127 &&
            static_cast<std::int64_t>(extents[side + 1]) + upper[side] > lower[side] && steps[side + 1] - 1 < 8;
  }
  if (!valid) return valid_if(false);
  const std::array<cuuint32_t, 4> box{channels, pixels, 1, 1}, ones{1, 1, 1, 1};
  return cuTensorMapEncodeTiled(map, type, rank, data, extents, strides, box.data(), ones.data(), interleave, swizzle,
                                promotion, fill);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  state.launches.push_back({kernel_of(function).entry, current(), config->hStream, config->gridDimX});
  return valid_if(parameters != nullptr && config->gridDimX >= 1 && config->gridDimX < 1U << 31 &&
                  config->blockDimX <= 1024 &&
                  static_cast<int>(config->sharedMemBytes) <= kernel_of(function).max_shared_bytes);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
