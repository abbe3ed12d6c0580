#include "plan/trial/trial_process.h"

#include <utility>

#include "plan/trial/protocol.h"
#include "support/environment.h"
#include "support/log.h"
#include "support/shared_library.h"

namespace tilewright {
namespace {

using enum TrialOutcome::Kind;

// Eight ranks that make their contexts at once can take most of a minute.
constexpr double kSecondsToOpen = 120;

std::vector<std::string>& trial_command() {
  static std::vector<std::string> command;
  return command;
}

double seconds_to_check(const DeviceInfo& device) {
  constexpr const char* kVariable = "TILEWRIGHT_TRIAL_SECONDS";
  const double usual = device.platform == Platform::emu ? 600 : 60;
  const auto text = environment_variable(kVariable);
  if (!text) return usual;
  if (const auto seconds = parse_real(*text); seconds && *seconds > 0) return *seconds;
  warn_once(kVariable, fmt::format("ignoring {}={}; expected a number above 0", kVariable, in_quotes(*text)));
  return usual;
}

}  // namespace

void TrialProcess::set_command(std::vector<std::string> command) { trial_command() = std::move(command); }

TrialOutcome TrialProcess::check(const std::string& key, const Problem& problem, const Config& config,
                                 std::span<const CompiledSource> compiled) {
  const std::lock_guard lock(mutex_);
  if (const auto found = outcomes_.find(key); found != outcomes_.end()) return found->second;
  if (unavailable_) return *unavailable_;
  WorkerMessage request{trial::kCheck, problem.line(), config.text()};
  for (const auto& [source, binary] : compiled) {
    request.insert(request.end(), {trial::fingerprint_of(source, device_), binary->code});
  }
  const TrialOutcome outcome = run(request);
  // After a fault every call in the same context fails, and a kernel that is wrong may have written anywhere.
  if (outcome.kind != passed) worker_.reset();
  if (outcome.kind == unavailable) unavailable_ = outcome;
  return outcomes_[key] = outcome;
}

void TrialProcess::start() {
  if (device_.uses_mps) fail(ErrorKind::unsupported, "under MPS, a fault in it would end the card's other clients");
  if (trial_command().empty()) fail(ErrorKind::unsupported, "this program has none");
  // Only the emulator writes files, and a GPU's container may have nowhere to write.
  if (device_.platform == Platform::emu && !scratch_) scratch_.emplace();
  worker_.emplace(Worker::Options{trial_command(), scratch_ ? scratch_->path() : ""});
  WorkerMessage request{trial::kOpen, device_.name, device_.identity(), device_.key,
                        std::to_string(device_.driver_version)};
  if (device_.platform != Platform::emu) {
    for (const auto& path : loaded_libraries({"libcuda.so", "libamdhip64.so"})) request.push_back(path);
  }
  log_at(LogLevel::info, "starting a trial process for {}", device_.name);
  worker_->ask(request, kSecondsToOpen);
}

TrialOutcome TrialProcess::run(const WorkerMessage& request) {
  try {
    if (!worker_) start();
  } catch (const Error& error) {
    return {unavailable, error.what()};
  }
  try {
    std::string failure = worker_->ask(request, seconds_to_check(device_)).at(0);
    return {failure.empty() ? passed : failed, std::move(failure)};
  } catch (const Error& error) {
    const bool is_childs_own = error.kind() == ErrorKind::out_of_memory || error.kind() == ErrorKind::unsupported;
    return {is_childs_own ? unavailable : inconclusive, error.what()};
  }
}

}  // namespace tilewright
