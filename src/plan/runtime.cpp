#include "plan/runtime.h"

#include <fmt/core.h>

#include <utility>

#include "backends/open_device.h"
#include "plan/trial/trial_process.h"

namespace tilewright {

Runtime::Runtime(std::string_view device_name)
    : Runtime(open_device(device_name), std::make_shared<Jit>(), std::make_shared<ConfigDatabase>()) {}

Runtime::Runtime(std::unique_ptr<Device> device, std::shared_ptr<Jit> jit, std::shared_ptr<ConfigDatabase> configs,
                 Process process)
    : device_(std::move(device)), jit_(std::move(jit)), configs_(std::move(configs)), process_(process) {}

Function Runtime::load(const KernelSource& source, const Binary& binary) {
  const std::string key = fmt::format("{} {}", binary.hash, source.shared_bytes);
  const std::lock_guard lock(mutex_);
  if (const auto found = functions_.find(key); found != functions_.end()) return found->second;
  const Function function = device_->load(binary.code, source.entry, source.threads, source.shared_bytes);
  functions_.emplace(key, function);
  return function;
}

std::optional<std::string> Runtime::recall_verdict(const std::string& key) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = verdicts_.find(key); found != verdicts_.end()) return found->second;
  }
  return info().platform == Platform::cpu ? std::nullopt : jit_->recall(key);
}

void Runtime::remember_verdict(const std::string& key, const std::string& verdict, bool lasting) {
  if (lasting && info().platform != Platform::cpu) jit_->remember(key, verdict);
  const std::lock_guard lock(mutex_);
  verdicts_[key] = verdict;
}

std::shared_ptr<TrialProcess> Runtime::trial_process() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<TrialProcess> shared = trial_process_.lock();
  if (!shared && process_ == Process::callers) trial_process_ = shared = std::make_shared<TrialProcess>(info());
  return shared;
}

}  // namespace tilewright
