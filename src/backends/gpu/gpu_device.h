#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "backends/device.h"
#include "backends/gpu/gpu_calls.h"

namespace tilewright {

// What the vendors do differently on one device.
class GpuContext {
 public:
  virtual ~GpuContext() = default;

  // Makes the device current in this thread, and returns what `leave` needs to put back the one that was.
  virtual int enter() const = 0;
  virtual void leave(int entered) const noexcept = 0;

  virtual void allow_shared_memory(void* function, int bytes) const = 0;
  virtual int64_t max_blocks(int threads) const = 0;
  // Launches so that the blocks may start before the stream's previous kernel has ended, and wait for it themselves.
  // Returns false, having done nothing, if the card or the driver can't.
  virtual bool launch_with_pdl(const Function&, unsigned /*blocks*/, void** /*arguments*/, Stream) const {
    return false;
  }
  // Takes a description that breaks no rule. Returns nothing if the driver has no tensor maps.
  virtual std::optional<tw::TensorMap> encode(const TensorMapDescription& /*description*/) const {
    return std::nullopt;
  }
};

// `cuda:N` and `hip:N`.
class GpuDevice final : public Device {
 public:
  GpuDevice(DeviceInfo info, std::shared_ptr<const GpuCalls> calls, std::unique_ptr<GpuContext> context);
  ~GpuDevice() override;
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;

  const DeviceInfo& info() const override { return info_; }

  void* allocate(size_t bytes) override;
  void release(void* memory) noexcept override;
  int64_t free_bytes() const override;
  void* allocate_pinned(size_t bytes) override;
  void release_pinned(void* memory) noexcept override;
  bool shares_host_memory() const override { return false; }

  void copy_to_device(void* to, const void* from, size_t bytes, Stream stream) override;
  void copy_to_host(void* to, const void* from, size_t bytes, Stream stream) override;
  void start_copy_to_device(void* to, const void* from, size_t bytes, Stream stream) override;
  void start_copy_to_host(void* to, const void* from, size_t bytes, Stream stream) override;
  void copy_within_device(void* to, const void* from, size_t bytes, Stream stream) override;
  void fill(void* to, uint8_t byte, size_t bytes, Stream stream) override;

  Stream create_stream() override;
  void destroy_stream(Stream stream) noexcept override;
  void synchronize(Stream stream) override;
  std::unique_ptr<Event> create_event() override;
  std::unique_ptr<Graph> capture(Stream stream, const std::function<void()>& enqueue) override;

  Function load(std::string_view code, std::string_view entry, int threads, int shared_bytes) override;
  void launch(const Function& function, int64_t blocks, const void* args, size_t args_bytes, Stream stream) override;
  tw::TensorMap encode(const TensorMapDescription& description) override;

  double time_us(Stream stream, const std::function<void()>& enqueue) override;
  std::unique_ptr<Scope> allow_slow_calls() override;
  std::unique_ptr<Scope> make_current() override;

 private:
  class Owned;
  class GpuEvent;
  class GpuGraph;

  struct Module {
    std::string code;  // HIP may read it for as long as the module is loaded
    void* handle = nullptr;
  };

  // Makes a call with this device current.
  template <class Signature, class... Args>
  void run(const EntryPoint<Signature>& entry, Args... args) const;
  // As `run`, for a call that frees `handle`. A failure is only logged: after a fault, every call fails.
  void discard(const EntryPoint<int(void*)>& entry, void* handle) const noexcept;

  DeviceInfo info_;
  std::shared_ptr<const GpuCalls> calls_;
  std::shared_ptr<const GpuContext> context_;
  std::mutex modules_mutex_;
  std::list<Module> modules_;
};

// A card's description, from what its driver reports. A listed architecture's own limits still apply.
struct GpuFacts {
  std::string arch;
  std::string label;
  int compute_units = 0;
  int shared_bytes = 0;
  int64_t memory_bytes = 0;
  int64_t cache_bytes = 0;
  int driver_version = 0;
  std::string bus_id;
  std::string uuid;
  std::optional<ComputeUnit> unit;
  bool has_unified_memory = false;
  bool uses_mps = false;
};
DeviceInfo describe_card(std::string name, Platform platform, const GpuFacts& facts);

}  // namespace tilewright
