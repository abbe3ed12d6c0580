// A worker whose GPUs exist on paper: `cuda:0` and `cuda:1` are H100s, and `cuda:2` an A100. Its crashes and hangs are
// real. The folder that TW_PAPER_GPU names holds its `script`, of lines "REQUEST CONFIG DEED", and gets its `journal`,
// of lines "PROCESS DEVICE REQUEST CONFIG SOURCE". A CONFIG of * is any; one with no colon is any of that kernel.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "support/environment.h"
#include "support/error.h"
#include "tuner/workers/service.h"

namespace tilewright::tuner {
namespace {

class PaperGpu {
 public:
  WorkerMessage answer(const WorkerMessage& request) {
    const std::string& name = request.at(0);
    if (name == request::kOpen) device_ = request.at(1);
    const std::string& subject = request.at(name == request::kCompile ? 2 : 1);
    std::ofstream(folder_ / "journal", std::ios::app) << fmt::format(
        "{} {} {} {} {}\n", getpid(), device_, name, subject, name == request::kCompile ? request.at(3) : "0");
    if (has_faulted_) fail(ErrorKind::device, "an illegal address was met");
    if (is_damaged_) std::raise(SIGSEGV);
    if (exists(folder_ / device_)) fail(ErrorKind::device, "{} has fallen off the bus", device_);
    const std::string deed = deed_for(name, subject);
    misbehave(deed);
    if (name == request::kOpen) return encode(describe());
    if (name == request::kSample) return {deed == "win" ? "50" : deed == "shine" ? "25" : "100"};
    if (name == request::kRates) return {"1e12", "1e14"};
    return {deed == "err" ? "row 3 is off" : name == request::kCheck ? "paper compiler" : ""};
  }

 private:
  DeviceInfo describe() const {
    DeviceInfo device = describe_gpu(device_ == "cuda:2" ? "sm_80" : "sm_90a");
    device.name = device_;
    device.platform = Platform::cuda;
    return device;
  }

  std::string deed_for(const std::string& request, const std::string& subject) const {
    std::ifstream script(folder_ / "script");
    for (std::string name, config, deed; script >> name >> config >> deed;) {
      if (name == request && (config == "*" || config == subject || subject.starts_with(config + ":"))) return deed;
    }
    return {};
  }

  void misbehave(const std::string& deed) {
    if (deed == "crash") std::raise(SIGSEGV);
    if (deed == "exit") _exit(3);
    if (deed == "hang") pause();
    if (deed == "dawdle") usleep(20'000);
    if (deed == "unplug" && device_ == "cuda:1") std::ofstream(folder_ / device_).flush();
    // Whatever runs next suffers for it.
    is_damaged_ = deed == "damage";
    has_faulted_ = deed == "fault";
    if (has_faulted_) fail(ErrorKind::device, "an illegal address was met");
  }

  std::filesystem::path folder_ = environment_variable("TW_PAPER_GPU").value();
  std::string device_ = "none";
  bool has_faulted_ = false;
  bool is_damaged_ = false;
};

}  // namespace
}  // namespace tilewright::tuner

int main() {  // NOLINT(bugprone-exception-escape): the parent reports it
  tilewright::tuner::PaperGpu gpu;
  tilewright::serve_parent([&](const tilewright::WorkerMessage& request) { return gpu.answer(request); });
}
