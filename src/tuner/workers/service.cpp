#include "tuner/workers/service.h"

#include <unistd.h>

#include <algorithm>

#include "backends/cpu/machine.h"
#include "backends/open_device.h"
#include "plan/registry.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::tuner {
namespace {

template <class... Values>
WorkerMessage fields_of(const Values&... values) {
  return {fmt::format("{}", values)...};
}

}  // namespace

WorkerMessage encode(const DeviceInfo& device) {
  const ComputeUnit& unit = device.target.unit;
  return fields_of(device.name, static_cast<int>(device.platform), device.target.arch, device.target.shared_bytes,
                   unit.shared_bytes, unit.registers, unit.threads, unit.blocks, unit.reserved_shared_bytes,
                   device.label, device.key, device.compute_units, device.memory_bytes, device.last_level_cache_bytes,
                   device.driver_version);
}

DeviceInfo decode_device(std::span<const std::string> fields) {
  auto next = fields.begin();
  DeviceInfo device;
  device.name = *next++;
  device.platform = static_cast<Platform>(std::stoi(*next++));
  const std::string& arch = *next++;
  device.target = find_target(arch).value_or(host_target(arch, cpu::has_bf16_dot()));
  // A driver's limits may differ from the architecture's.
  ComputeUnit& unit = device.target.unit;
  for (int* limit : {&device.target.shared_bytes, &unit.shared_bytes, &unit.registers, &unit.threads, &unit.blocks,
                     &unit.reserved_shared_bytes}) {
    *limit = std::stoi(*next++);
  }
  device.label = *next++;
  device.key = *next++;
  device.compute_units = std::stoi(*next++);
  device.memory_bytes = std::stoll(*next++);
  device.last_level_cache_bytes = std::stoll(*next++);
  device.driver_version = std::stoi(*next);
  return device;
}

Service::Opened::Opened(const std::string& device_name, const std::string& cache_folder)
    : runtime(open_device(device_name), std::make_shared<Jit>(cache_folder), std::make_shared<ConfigDatabase>(),
              Runtime::Process::expendable) {}

WorkerMessage Service::answer(const WorkerMessage& request) {
  const std::string& name = request.at(0);
  if (name == request::kOpen) return encode(opened_.emplace(request.at(1), request.at(2)).runtime.info());
  if (name == request::kCompile) {
    compile(request);
    return {};
  }
  Opened& opened = opened_.value();
  if (name == request::kLoad) {
    opened.trials.emplace(opened.runtime, opened.workload, parse_problem(request.at(1)));
    return {};
  }
  if (name == request::kRates) {
    const DType multiplied = parse_dtype(request.at(1)).value();
    return fields_of(opened.roofline.bytes_per_second(), opened.roofline.flops_per_second(multiplied));
  }
  return answer_about(name, Config::parse(request.at(1)));
}

WorkerMessage Service::answer_about(const std::string& name, const Config& config) {
  LocalTrials& trials = opened_->trials.value();
  if (name == request::kCheck) return {trials.self_check(config)};
  if (name == request::kSample) return fields_of(trials.sample_us(config));
  if (name == request::kVerify) return {trials.verify(config).failure};
  fail(ErrorKind::internal, "a worker can't {}", in_quotes(name));
}

// The binary reaches the device's worker through the cache.
void Service::compile(const WorkerMessage& request) {
  if (!compiler_) {
    compiler_ = std::make_unique<Jit>(request.at(4));
    // A worker that times a GPU must not wait for a core between two launches.
    constexpr int kNiceness = 5;
    [[maybe_unused]] const int niceness = nice(kNiceness);
  }
  const Problem problem = parse_problem(request.at(1));
  const Config config = Config::parse(request.at(2));
  const DeviceInfo device = decode_device(std::span(request).subspan(5));
  const Kernel& kernel = **std::ranges::find(op_of(problem).kernels(), config.kernel, &Kernel::name);
  compiler_->build(kernel.sources(problem, config.params, device).at(std::stoul(request.at(3))), device);
}

void run_worker() {
  Service service;
  serve_parent([&](const WorkerMessage& request) { return service.answer(request); });
}

}  // namespace tilewright::tuner
