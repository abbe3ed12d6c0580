#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "backends/device.h"
#include "configs/database.h"
#include "jit/jit.h"

namespace tilewright {

class TrialProcess;

// A device with all that preparing plans for it needs. It must outlive its plans. Safe across threads.
class Runtime {
 public:
  // A tuner's worker is expendable, so it needs no trial process.
  enum class Process { callers, expendable };

  // Uses the cache and config folders that the environment names.
  explicit Runtime(std::string_view device_name);
  Runtime(std::unique_ptr<Device> device, std::shared_ptr<Jit> jit, std::shared_ptr<ConfigDatabase> configs,
          Process process = Process::callers);

  Device& device() const { return *device_; }
  const DeviceInfo& info() const { return device_->info(); }
  Jit& jit() const { return *jit_; }
  ConfigDatabase& configs() const { return *configs_; }

  // Loads each binary once.
  Function load(const KernelSource& source, const Binary& binary);

  // Self-check verdicts. Those about binaries also go to the disk cache; the `simd` tier has no hash to file them
  // under.
  std::optional<std::string> recall_verdict(const std::string& key);
  // One that the binary may not deserve again is not `lasting`, and stays in this process.
  void remember_verdict(const std::string& key, const std::string& verdict, bool lasting);

  // Shared by all who hold it, and ended when the last lets go. Null in an expendable process.
  std::shared_ptr<TrialProcess> trial_process();

 private:
  std::unique_ptr<Device> device_;
  std::shared_ptr<Jit> jit_;
  std::shared_ptr<ConfigDatabase> configs_;
  Process process_;
  std::mutex mutex_;
  std::weak_ptr<TrialProcess> trial_process_;
  std::map<std::string, Function> functions_;
  std::map<std::string, std::string> verdicts_;
};

}  // namespace tilewright
