#include "plan/trial/trial_service.h"

#include <algorithm>
#include <memory>

#include "backends/open_device.h"
#include "plan/checking/self_check.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "plan/trial/protocol.h"
#include "plan/trial/trial_process.h"
#include "support/shared_library.h"

namespace tilewright {
namespace {

class TrialService {
 public:
  WorkerMessage answer(const WorkerMessage& request) {
    if (request.at(0) == trial::kOpen) {
      open(request.at(1), request.at(2), request.at(3), request.at(4), std::span(request).subspan(5));
      return {};
    }
    return {check(parse_problem(request.at(1)), Config::parse(request.at(2)), std::span(request).subspan(3))};
  }

 private:
  void open(const std::string& name, const std::string& identity, const std::string& key,
            const std::string& driver_version, std::span<const std::string> driver_libraries) {
    // A framework may have loaded a driver from where no search would look.
    for (const std::string& path : driver_libraries) const SharedLibrary loaded(path);
    device_ = open_same_device(name, identity);
    const DeviceInfo& info = device_->info();
    if (info.key != key || std::to_string(info.driver_version) != driver_version) {
      fail(ErrorKind::unsupported, "it finds {} with driver {}, not {} with {}", info.key, info.driver_version, key,
           driver_version);
    }
  }

  std::string check(const Problem& problem, const Config& config, std::span<const std::string> binaries) {
    const auto& kernels = op_of(problem).kernels();
    const auto kernel = std::ranges::find(kernels, config.kernel, &Kernel::name);
    require_same_build(kernel != kernels.end());
    std::vector<Function> functions;
    for (const KernelSource& source : (*kernel)->sources(problem, config.params, device_->info())) {
      require_same_build(binaries.size() >= 2 && binaries[0] == trial::fingerprint_of(source, device_->info()));
      functions.push_back(device_->load(binaries[1], source.entry, source.threads, source.shared_bytes));
      binaries = binaries.subspan(2);
    }
    try {
      return run_self_check(*device_, **kernel, problem, config.params, functions).failure;
    } catch (const KernelFault& fault) {
      return fault.what();
    }
  }

  static void require_same_build(bool is_same) {
    if (!is_same) fail(ErrorKind::unsupported, "its file is now another build of Tilewright");
  }

  std::unique_ptr<Device> device_;
};

}  // namespace

void serve_trials() {
  TrialService service;
  serve_parent([&](const WorkerMessage& request) { return service.answer(request); });
}

void enable_trials_in_program(int argc, char** argv) {
  const std::string flag = "--trial-process";
  if (argc == 2 && argv[1] == flag) serve_trials();
  TrialProcess::set_command({"/proc/self/exe", flag});
}

}  // namespace tilewright
