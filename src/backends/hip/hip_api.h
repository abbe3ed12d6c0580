#pragma once

#include <array>
#include <cstddef>

#include "backends/gpu/gpu_calls.h"

namespace tilewright {

// hipDeviceProp_t as ROCm 6 fixed it, with names for the fields that are read.
struct HipProperties {
  std::array<char, 256> name;
  std::array<std::byte, 32> unused0;
  size_t memory_bytes;
  size_t shared_bytes;
  std::array<std::byte, 84> unused1;
  int compute_units;
  std::array<std::byte, 224> unused2;
  int l2_bytes;
  std::array<std::byte, 540> unused3;
  std::array<char, 256> arch;  // like "gfx942:sramecc+:xnack-"
  std::array<std::byte, 56> unused4;
};

// The part of HIP's runtime API that is used. A test compares it with hip_runtime_api.h.
struct HipApi : GpuCalls {
  EntryPoint<const char*(int status)> get_error_name;
  EntryPoint<int(HipProperties*, int device)> device_properties;
  EntryPoint<int(int*)> current_device;
  EntryPoint<int(int)> set_device;
  EntryPoint<int()> take_last_error;

  // From ROCm 7 on, a thread's last error outlasts later calls that succeed, and PyTorch asks for it after each op.
  void clear_error() const override { take_last_error.call(); }
  std::string error_name(int status) const override { return get_error_name.call(status); }
};

#define TW_HIP_ENTRY_POINTS(X)                                 \
  X(init, hipInit)                                             \
  X(driver_version, hipRuntimeGetVersion)                      \
  X(device_count, hipGetDeviceCount)                           \
  X(device_bus_id, hipDeviceGetPCIBusId)                       \
  X(device_uuid, hipDeviceGetUuid)                             \
  X(take_last_error, hipGetLastError)                          \
  X(allocate, hipMalloc)                                       \
  X(release, hipFree)                                          \
  X(memory_info, hipMemGetInfo)                                \
  X(allocate_pinned, hipHostMalloc)                            \
  X(release_pinned, hipHostFree)                               \
  X(copy_to_device, hipMemcpyHtoDAsync)                        \
  X(copy_to_host, hipMemcpyDtoHAsync)                          \
  X(copy_within_device, hipMemcpyDtoDAsync)                    \
  X(fill, hipMemsetD8Async)                                    \
  X(create_stream, hipStreamCreateWithFlags)                   \
  X(destroy_stream, hipStreamDestroy)                          \
  X(synchronize_stream, hipStreamSynchronize)                  \
  X(exchange_capture_mode, hipThreadExchangeStreamCaptureMode) \
  X(begin_capture, hipStreamBeginCapture)                      \
  X(end_capture, hipStreamEndCapture)                          \
  X(destroy_graph, hipGraphDestroy)                            \
  X(instantiate_graph, hipGraphInstantiateWithFlags)           \
  X(upload_executable, hipGraphUpload)                         \
  X(launch_executable, hipGraphLaunch)                         \
  X(destroy_executable, hipGraphExecDestroy)                   \
  X(load_module, hipModuleLoadData)                            \
  X(unload_module, hipModuleUnload)                            \
  X(get_function, hipModuleGetFunction)                        \
  X(launch, hipModuleLaunchKernel)                             \
  X(create_event, hipEventCreateWithFlags)                     \
  X(destroy_event, hipEventDestroy)                            \
  X(record_event, hipEventRecord)                              \
  X(synchronize_event, hipEventSynchronize)                    \
  X(elapsed_time, hipEventElapsedTime)                         \
  X(get_error_name, hipGetErrorName)                           \
  X(device_properties, hipGetDevicePropertiesR0600)            \
  X(current_device, hipGetDevice)                              \
  X(set_device, hipSetDevice)

}  // namespace tilewright
