#include "backends/gpu/gpu_device.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"

namespace tilewright {
namespace {

class Current {
 public:
  explicit Current(const GpuContext& context) : context_(context), entered_(context.enter()) {}
  ~Current() { context_.leave(entered_); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  const GpuContext& context_;
  int entered_;
};

// In the default mode, an allocation or a wait by any thread ends every capture under way with an error.
class RelaxedCapture : public Device::Scope {
 public:
  RelaxedCapture(const GpuCalls& calls, std::string_view device) : calls_(calls) {
    calls_.check(device, calls_.exchange_capture_mode, &mode_);
  }
  ~RelaxedCapture() override { calls_.exchange_capture_mode.call(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const GpuCalls& calls_;
  int mode_ = GpuCalls::kRelaxedCapture;
};

}  // namespace

GpuDevice::GpuDevice(DeviceInfo info, std::shared_ptr<const GpuCalls> calls, std::unique_ptr<GpuContext> context)
    : info_(std::move(info)), calls_(std::move(calls)), context_(std::move(context)) {}

GpuDevice::~GpuDevice() {
  for (const Module& module : modules_) discard(calls_->unload_module, module.handle);
}

template <class Signature, class... Args>
void GpuDevice::run(const EntryPoint<Signature>& entry, Args... args) const {
  const Current current(*context_);
  calls_->check(info_.name, entry, args...);
}

void GpuDevice::discard(const EntryPoint<int(void*)>& entry, void* handle) const noexcept {
  if (handle == nullptr) return;
  try {
    // A garbage collector may free things at any moment, a capture included.
    const RelaxedCapture relaxed(*calls_, info_.name);
    run(entry, handle);
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

void* GpuDevice::allocate(size_t bytes) {
  const Current current(*context_);
  void* memory = nullptr;
  // CUDA refuses a size of zero.
  const int status = calls_->allocate.call(&memory, std::max<size_t>(bytes, 1));
  if (status != 0) calls_->raise(info_.name, fmt::format("{} of {} bytes", calls_->allocate.name, bytes), status);
  return memory;
}

void GpuDevice::release(void* memory) noexcept { discard(calls_->release, memory); }

void GpuDevice::copy_to_device(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes == 0) return;
  run(calls_->copy_to_device, to, from, bytes, stream);
  // If the host's buffer is pinned, the driver is still reading it.
  synchronize(stream);
}

void GpuDevice::copy_to_host(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes == 0) return;
  run(calls_->copy_to_host, to, from, bytes, stream);
  synchronize(stream);
}

void GpuDevice::copy_within_device(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes != 0) run(calls_->copy_within_device, to, from, bytes, stream);
}

void GpuDevice::fill(void* to, uint8_t byte, size_t bytes, Stream stream) {
  if (bytes != 0) run(calls_->fill, to, byte, bytes, stream);
}

Stream GpuDevice::create_stream() {
  Stream stream = nullptr;
  run(calls_->create_stream, &stream, GpuCalls::kNonBlockingStream);
  return stream;
}

void GpuDevice::destroy_stream(Stream stream) noexcept { discard(calls_->destroy_stream, stream); }

void GpuDevice::synchronize(Stream stream) { run(calls_->synchronize_stream, stream); }

Function GpuDevice::load(std::string_view code, std::string_view entry, int threads, int shared_bytes) {
  const Current current(*context_);
  std::list<Module> loaded{{.code = std::string(code)}};
  Module& module = loaded.front();
  run(calls_->load_module, &module.handle, module.code.data());
  Function function{.threads = threads, .shared_bytes = shared_bytes};
  try {
    run(calls_->get_function, &function.handle, module.handle, std::string(entry).c_str());
    context_->allow_shared_memory(function.handle, shared_bytes);
  } catch (const Error&) {
    discard(calls_->unload_module, module.handle);
    throw;
  }
  const std::lock_guard lock(modules_mutex_);
  modules_.splice(modules_.end(), loaded);
  return function;
}

void GpuDevice::launch(const Function& function, int64_t blocks, const void* args, size_t, Stream stream) {
  if (blocks == 0) return;
  if (const int64_t most = context_->most_blocks(function.threads); blocks < 0 || blocks > most) {
    fail(ErrorKind::unsupported, "{}: a launch of {} blocks is past the limit of {}", info_.name, blocks, most);
  }
  // The driver copies the struct before it returns, and takes its size from the binary.
  void* argument = const_cast<void*>(args);
  run(calls_->launch, function.handle, static_cast<unsigned>(blocks), 1U, 1U, static_cast<unsigned>(function.threads),
      1U, 1U, static_cast<unsigned>(function.shared_bytes), stream, &argument, nullptr);
}

tw::TensorMap GpuDevice::encode(const TensorMapDescription& description) {
  require_encodable(info_, description);
  const Current current(*context_);
  if (const auto map = context_->encode(description)) return *map;
  fail(ErrorKind::unsupported, "{}: the driver can't encode tensor maps; it must support CUDA 12.0", info_.name);
}

double GpuDevice::time_us(Stream stream, const std::function<void()>& enqueue) {
  const Current current(*context_);
  const auto destroy = [this](void* event) { discard(calls_->destroy_event, event); };
  const auto create = [&] {
    void* event = nullptr;
    run(calls_->create_event, &event, 0U);
    return std::unique_ptr<void, decltype(destroy)>(event, destroy);
  };
  const auto start = create();
  const auto end = create();
  run(calls_->record_event, start.get(), stream);
  enqueue();
  run(calls_->record_event, end.get(), stream);
  run(calls_->synchronize_event, end.get());
  float milliseconds = 0;
  run(calls_->elapsed_time, &milliseconds, start.get(), end.get());
  return 1000.0 * milliseconds;
}

std::unique_ptr<Device::Scope> GpuDevice::allow_slow_calls() {
  return std::make_unique<RelaxedCapture>(*calls_, info_.name);
}

DeviceInfo describe_card(std::string name, Platform platform, const GpuFacts& facts) {
  auto target = find_target(facts.arch);
  if (!target) fail(ErrorKind::unsupported, "{}: unknown architecture {}", name, in_quotes(facts.arch));
  target->shared_bytes = std::min(target->shared_bytes, facts.shared_bytes);
  return {.name = std::move(name),
          .platform = platform,
          .target = *target,
          .label = facts.label,
          .key = gpu_key(target->arch, facts.compute_units, facts.memory_bytes),
          .compute_units = facts.compute_units,
          .memory_bytes = facts.memory_bytes,
          .last_level_cache_bytes = facts.cache_bytes,
          .driver_version = facts.driver_version};
}

}  // namespace tilewright
