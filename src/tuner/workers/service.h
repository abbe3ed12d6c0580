#pragma once

#include <memory>
#include <optional>
#include <span>

#include "plan/runtime.h"
#include "tuner/local_trials.h"
#include "tuner/roofline.h"
#include "tuner/workers/worker_options.h"

namespace tilewright::tuner {

// What a worker can be asked: the first field of a request, then the others, and after the arrow the answer.
namespace request {
constexpr const char* kOpen = "open";      // device name, cache folder -> the device, encoded
constexpr const char* kLoad = "load";      // problem line, which the next three apply to
constexpr const char* kCheck = "check";    // config -> its compiler, if it passes the self-check
constexpr const char* kSample = "sample";  // config -> microseconds
constexpr const char* kVerify = "verify";  // config -> the failure, or an empty text
constexpr const char* kRates = "rates";    // the type multiplied -> bytes and operations a second
// Needs no open device. Problem line, config, which of its sources, cache folder, the device, encoded.
constexpr const char* kCompile = "compile";
}  // namespace request

WorkerMessage encode(const DeviceInfo& device);
DeviceInfo decode_device(std::span<const std::string> fields);

// Answers requests, in a worker.
class Service {
 public:
  WorkerMessage answer(const WorkerMessage& request);

 private:
  struct Opened {
    Opened(const std::string& device_name, const std::string& cache_folder);

    Runtime runtime;
    Workload workload{runtime.device()};
    Roofline roofline{runtime};
    std::optional<LocalTrials> trials;
  };

  void compile(const WorkerMessage& request);
  WorkerMessage answer_about(const std::string& name, const Config& config);

  std::optional<Opened> opened_;
  std::unique_ptr<Jit> compiler_;
};

// All that a worker's `main` does.
[[noreturn]] void run_worker();

}  // namespace tilewright::tuner
