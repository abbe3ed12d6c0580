#include "tuner/workers/remote_device.h"

#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"
#include "tuner/workers/service.h"

namespace tilewright::tuner {

RemoteDevice::RemoteDevice(const std::string& name, const WorkerOptions& options)
    : options_(options), worker_(options.process()), info_(open(name)) {}

double RemoteDevice::generous_seconds() const { return 10 * options_.timeout_seconds; }

DeviceInfo RemoteDevice::open(const std::string& name) {
  loaded_.clear();
  try {
    return decode_device(worker_.ask({request::kOpen, name, options_.cache_folder}, generous_seconds()));
  } catch (const Error& error) {
    if (!worker_.is_running()) fail(error.kind(), "cannot open the device {}: {}", in_quotes(name), error.what());
    worker_.end();
    throw;
  }
}

bool RemoteDevice::is_usable() {
  try {
    if (!worker_.is_running()) open(info_.name);
    return true;
  } catch (const Error&) {
    return false;
  } catch (const Stopped&) {
    return true;
  }
}

// For a request that runs no candidate: what fails it may be the work of an earlier one.
WorkerMessage RemoteDevice::ask_afresh_if_lost(const WorkerMessage& request) {
  for (bool last_chance = false;; last_chance = true) {
    try {
      if (!worker_.is_running()) open(info_.name);
      return worker_.ask(request, generous_seconds());
    } catch (const Error&) {
      worker_.end();
      if (last_chance) throw;
    }
  }
}

void RemoteDevice::load(const Problem& problem) {
  std::string line = problem.line();
  if (worker_.is_running() && loaded_ == line) return;
  ask_afresh_if_lost({request::kLoad, line});
  loaded_ = std::move(line);
}

std::string RemoteDevice::ask(const char* request, const Config& config, double seconds) {
  try {
    return worker_.ask({request, config.text()}, seconds).at(0);
  } catch (const Error&) {
    // After a fault, every later call in the same context fails too.
    worker_.end();
    throw;
  }
}

std::optional<Roofline::Rates> RemoteDevice::measure_rates(DType multiplied) {
  try {
    const WorkerMessage rates = ask_afresh_if_lost({request::kRates, std::string(name_of(multiplied))});
    return Roofline::Rates{parse_real(rates.at(0)).value_or(0), parse_real(rates.at(1)).value_or(0)};
  } catch (const Error& error) {
    log_at(LogLevel::warning, "cannot measure the roofline of {}: {}", info_.name, error.what());
  } catch (const Stopped&) {
    // The result that this was for is already stored, and must still be shown.
    return std::nullopt;
  }
  return std::nullopt;
}

std::optional<Roofline::Bound> RemoteDevice::bound(const Work& work) {
  if (!rates_.contains(work.multiplied)) rates_[work.multiplied] = measure_rates(work.multiplied);
  const std::optional<Roofline::Rates>& rates = rates_.at(work.multiplied);
  return rates ? std::optional(rates->bound(work)) : std::nullopt;
}

}  // namespace tilewright::tuner
