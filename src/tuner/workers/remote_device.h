#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/device_info.h"
#include "core/problem.h"
#include "tuner/roofline.h"
#include "tuner/workers/worker_options.h"

namespace tilewright::tuner {

// A device that is open in a worker, and never in this process. A worker that is lost is replaced when next needed.
class RemoteDevice {
 public:
  // Throws what open_device throws.
  RemoteDevice(const std::string& name, const WorkerOptions& options);

  const DeviceInfo& info() const { return info_; }
  const WorkerOptions& options() const { return options_; }
  // For a step that no candidate is at fault in, and whose cost nothing tells beforehand.
  double generous_seconds() const;

  // Makes the problem's inputs, unless the worker has them.
  void load(const Problem& problem);
  // About the problem that was just loaded. An Error also ends the worker.
  std::string ask(const char* request, const Config& config, double seconds);
  // For when the device's memory can't be trusted.
  void end_worker() { worker_.end(); }
  // Whether a worker has the device open, or a new one can.
  bool is_usable();

  // Nothing if the device's rates can't be measured.
  std::optional<Roofline::Bound> bound(const Work& work);

 private:
  WorkerMessage ask_afresh_if_lost(const WorkerMessage& request);
  DeviceInfo open(const std::string& name);
  std::optional<Roofline::Rates> measure_rates(DType multiplied);

  WorkerOptions options_;
  Worker worker_;
  std::string loaded_;  // a problem line
  DeviceInfo info_;
  std::map<DType, std::optional<Roofline::Rates>> rates_;
};

}  // namespace tilewright::tuner
