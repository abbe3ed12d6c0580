#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "support/shared_library.h"

namespace tilewright {

// The calls that CUDA's driver API and HIP have in common, down to their arguments. Each returns zero on success.
struct GpuCalls {
  using Handle = void*;  // a stream, an event, a graph, a module, a function or a context
  using Uuid = std::array<unsigned char, 16>;

  static constexpr int kOutOfMemory = 2;
  static constexpr int kNoDevice = 100;
  // What a kernel's own faults give: an illegal address, and the run from a stack error to a failed launch.
  static constexpr int kIllegalAddress = 700;
  static constexpr int kFirstException = 714;
  static constexpr int kLaunchFailed = 719;
  static constexpr unsigned kNonBlockingStream = 1;
  static constexpr int kThreadLocalCapture = 1;
  static constexpr int kRelaxedCapture = 2;
  static constexpr unsigned kUntimedEvent = 2;

  EntryPoint<int(unsigned flags)> init;
  EntryPoint<int(int*)> driver_version;
  EntryPoint<int(int*)> device_count;
  EntryPoint<int(char*, int length, int device)> device_bus_id;
  EntryPoint<int(Uuid*, int device)> device_uuid;

  EntryPoint<int(void**, size_t)> allocate;
  EntryPoint<int(void*)> release;
  EntryPoint<int(size_t* free, size_t* total)> memory_info;
  EntryPoint<int(void**, size_t, unsigned flags)> allocate_pinned;
  EntryPoint<int(void*)> release_pinned;
  EntryPoint<int(void* to, const void* from, size_t, Handle stream)> copy_to_device;
  EntryPoint<int(void* to, const void* from, size_t, Handle stream)> copy_to_host;
  EntryPoint<int(void* to, const void* from, size_t, Handle stream)> copy_within_device;
  EntryPoint<int(void* to, unsigned char, size_t, Handle stream)> fill;

  EntryPoint<int(Handle*, unsigned flags)> create_stream;
  EntryPoint<int(Handle)> destroy_stream;
  EntryPoint<int(Handle)> synchronize_stream;
  EntryPoint<int(int* mode)> exchange_capture_mode;

  EntryPoint<int(Handle stream, int mode)> begin_capture;
  EntryPoint<int(Handle stream, Handle* graph)> end_capture;
  EntryPoint<int(Handle graph)> destroy_graph;
  EntryPoint<int(Handle* executable, Handle graph, unsigned long long flags)> instantiate_graph;
  EntryPoint<int(Handle executable, Handle stream)> upload_executable;
  EntryPoint<int(Handle executable, Handle stream)> launch_executable;
  EntryPoint<int(Handle executable)> destroy_executable;

  EntryPoint<int(Handle*, const void* code)> load_module;
  EntryPoint<int(Handle)> unload_module;
  EntryPoint<int(Handle*, Handle module, const char* name)> get_function;
  EntryPoint<int(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                 unsigned block_z, unsigned shared_bytes, Handle stream, void** arguments, void** extra)>
      launch;

  EntryPoint<int(Handle*, unsigned flags)> create_event;
  EntryPoint<int(Handle)> destroy_event;
  EntryPoint<int(Handle event, Handle stream)> record_event;
  EntryPoint<int(Handle)> synchronize_event;
  EntryPoint<int(float* milliseconds, Handle start, Handle end)> elapsed_time;

  virtual ~GpuCalls() = default;
  // Like "CUDA_ERROR_INVALID_VALUE".
  virtual std::string error_name(int status) const = 0;
  // After a call has failed, so that the process's other users of the driver don't take the error for their own.
  virtual void clear_error() const {}

  // Throws, naming `device` and the call, unless it succeeds. Allocates only to throw.
  template <class Signature, class... Args>
  void check(std::string_view device, const EntryPoint<Signature>& entry, Args... args) const {
    if (const int status = entry.call(args...); status != 0) raise(device, entry.name, status);
  }

  [[noreturn]] void raise(std::string_view device, std::string_view call, int status) const;

  // Starts the driver, and returns how many devices it has. Throws `unsupported` if there are none.
  int start(std::string_view platform) const;
  std::string bus_id(std::string_view name, int device) const;
  std::string uuid(std::string_view name, int device) const;
};

}  // namespace tilewright
