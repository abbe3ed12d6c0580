#pragma once

#include <array>
#include <cstdint>

#include "backends/gpu/gpu_calls.h"

namespace tilewright {

// The part of CUDA's driver API that is used. A test compares it with cuda.h.
struct CudaApi : GpuCalls {
  // Attributes of a device.
  static constexpr int kMultiprocessors = 16;
  static constexpr int kIntegrated = 18;
  static constexpr int kL2Bytes = 38;
  static constexpr int kSmThreads = 39;
  static constexpr int kMajor = 75;
  static constexpr int kMinor = 76;
  static constexpr int kSmSharedBytes = 81;
  static constexpr int kSmRegisters = 82;
  static constexpr int kMaxSharedBytes = 97;
  static constexpr int kSmBlocks = 106;
  static constexpr int kReservedSharedBytes = 111;
  static constexpr int kUsesMps = 133;  // from CUDA 12.3
  // An attribute of a function.
  static constexpr int kDynamicSharedBytes = 8;
  // Settings of a tensor map. Types count up from 0 for 1, 2 and 4 bytes, and swizzles for 0, 32, 64 and 128.
  static constexpr int kNoInterleave = 0;
  static constexpr int kPromoteTo128Bytes = 2;
  static constexpr int kFillWithZeros = 0;
  // An attribute of a launch.
  static constexpr int kProgrammaticSerialization = 6;

  struct alignas(8) LaunchAttribute {
    int id;
    alignas(8) std::array<int, 16> value;
  };
  struct LaunchConfig {
    std::array<unsigned, 3> grid, block;
    unsigned shared_bytes;
    Handle stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
  };

  EntryPoint<int(int status, const char**)> get_error_name;
  EntryPoint<int(int* device, int ordinal)> get_device;
  EntryPoint<int(char*, int length, int device)> device_name;
  EntryPoint<int(size_t*, int device)> device_memory;
  EntryPoint<int(int*, int attribute, int device)> device_attribute;
  EntryPoint<int(Handle*, int device)> retain_primary_context;
  EntryPoint<int(int device)> release_primary_context;
  EntryPoint<int(Handle*)> current_context;
  EntryPoint<int(int*)> current_device;
  EntryPoint<int(Handle)> push_context;
  EntryPoint<int(Handle*)> pop_context;
  EntryPoint<int(Handle function, int attribute, int value)> set_function_attribute;
  // These are null in drivers before CUDA 12.0.
  EntryPoint<int(const LaunchConfig*, Handle function, void** arguments, void** extra)> launch_with_attributes;
  EntryPoint<int(Handle map, int type, uint32_t rank, void* base, const uint64_t* sizes, const uint64_t* strides,
                 const uint32_t* box, const uint32_t* steps, int interleave, int swizzle, int promotion, int fill)>
      encode_tensor_map;

  std::string error_name(int status) const override {
    const char* name = nullptr;
    return get_error_name.call(status, &name) == 0 ? name : "an unknown error";
  }
};

// The symbols are the versioned ones that cuda.h's macros pick, except that cuEventElapsedTime_v2 would need CUDA 12.8.
#define TW_CUDA_ENTRY_POINTS(X)                               \
  X(init, cuInit)                                             \
  X(driver_version, cuDriverGetVersion)                       \
  X(device_count, cuDeviceGetCount)                           \
  X(device_bus_id, cuDeviceGetPCIBusId)                       \
  X(device_uuid, cuDeviceGetUuid_v2)                          \
  X(allocate, cuMemAlloc_v2)                                  \
  X(release, cuMemFree_v2)                                    \
  X(memory_info, cuMemGetInfo_v2)                             \
  X(allocate_pinned, cuMemHostAlloc)                          \
  X(release_pinned, cuMemFreeHost)                            \
  X(copy_to_device, cuMemcpyHtoDAsync_v2)                     \
  X(copy_to_host, cuMemcpyDtoHAsync_v2)                       \
  X(copy_within_device, cuMemcpyDtoDAsync_v2)                 \
  X(fill, cuMemsetD8Async)                                    \
  X(create_stream, cuStreamCreate)                            \
  X(destroy_stream, cuStreamDestroy_v2)                       \
  X(synchronize_stream, cuStreamSynchronize)                  \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode) \
  X(begin_capture, cuStreamBeginCapture_v2)                   \
  X(end_capture, cuStreamEndCapture)                          \
  X(destroy_graph, cuGraphDestroy)                            \
  X(instantiate_graph, cuGraphInstantiateWithFlags)           \
  X(upload_executable, cuGraphUpload)                         \
  X(launch_executable, cuGraphLaunch)                         \
  X(destroy_executable, cuGraphExecDestroy)                   \
  X(load_module, cuModuleLoadData)                            \
  X(unload_module, cuModuleUnload)                            \
  X(get_function, cuModuleGetFunction)                        \
  X(launch, cuLaunchKernel)                                   \
  X(create_event, cuEventCreate)                              \
  X(destroy_event, cuEventDestroy_v2)                         \
  X(record_event, cuEventRecord)                              \
  X(synchronize_event, cuEventSynchronize)                    \
  X(elapsed_time, cuEventElapsedTime)                         \
  X(get_error_name, cuGetErrorName)                           \
  X(get_device, cuDeviceGet)                                  \
  X(device_name, cuDeviceGetName)                             \
  X(device_memory, cuDeviceTotalMem_v2)                       \
  X(device_attribute, cuDeviceGetAttribute)                   \
  X(retain_primary_context, cuDevicePrimaryCtxRetain)         \
  X(release_primary_context, cuDevicePrimaryCtxRelease_v2)    \
  X(current_context, cuCtxGetCurrent)                         \
  X(current_device, cuCtxGetDevice)                           \
  X(push_context, cuCtxPushCurrent_v2)                        \
  X(pop_context, cuCtxPopCurrent_v2)                          \
  X(set_function_attribute, cuFuncSetAttribute)

#define TW_OPTIONAL_CUDA_ENTRY_POINTS(X) \
  X(encode_tensor_map, cuTensorMapEncodeTiled) X(launch_with_attributes, cuLaunchKernelEx)

}  // namespace tilewright
