#include "backends/open_device.h"

#include <array>
#include <optional>
#include <type_traits>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/cuda_driver.h"
#include "backends/emu/emu_device.h"
#include "backends/hip/hip_driver.h"
#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

struct GpuPlatform {
  std::string_view name;
  Platform platform;
  std::unique_ptr<GpuDriver> (*load_driver)(const std::filesystem::path&);
};

constexpr std::array kGpuPlatforms{GpuPlatform{"cuda", Platform::cuda, load_cuda_driver},
                                   GpuPlatform{"hip", Platform::hip, load_hip_driver}};

struct GpuName {
  const GpuPlatform& gpus;
  int64_t ordinal = 0;
};

std::optional<GpuName> parse_gpu_name(std::string_view spelled) {
  const auto parts = split(spelled, ':');
  for (const GpuPlatform& gpus : kGpuPlatforms) {
    if (parts[0] != gpus.name || parts.size() > 2) continue;
    const int64_t ordinal = parts.size() == 1 ? 0 : parse_integer(parts[1]).value_or(-1);
    if (ordinal >= 0) return GpuName{gpus, ordinal};
  }
  return std::nullopt;
}

// Calls `use` with a driver that has this card.
template <class Use>
auto with_driver(const GpuName& card, const Use& use) {
  try {
    const auto driver = card.gpus.load_driver({});
    const int count = driver->device_count();
    if (card.ordinal >= count) fail(ErrorKind::unsupported, "the last device is {}:{}", card.gpus.name, count - 1);
    return use(*driver);
  } catch (const Error& error) {
    fail(error.kind(), "cannot open {}:{}: {}", card.gpus.name, card.ordinal, error.what());
  }
}

std::unique_ptr<Device> open_gpu(const GpuName& card) {
  return with_driver(card, [&](const GpuDriver& driver) { return driver.open(static_cast<int>(card.ordinal)); });
}

std::string gpu_after(const GpuName& card, int steps) {
  return with_driver(card, [&](const GpuDriver& driver) {
    return fmt::format("{}:{}", card.gpus.name, (card.ordinal + steps) % driver.device_count());
  });
}

// What `use` returns for the first card of the first vendor for which it works.
template <class Use>
std::optional<std::invoke_result_t<Use, GpuName>> with_first_gpu(const Use& use) {
  for (const GpuPlatform& gpus : kGpuPlatforms) {
    try {
      return use(GpuName{gpus});
    } catch (const Error& error) {
      // Having no GPU is ordinary. Having one that doesn't work is worth knowing.
      log_at(error.kind() == ErrorKind::unsupported ? LogLevel::info : LogLevel::warning, "{}", error.what());
    }
  }
  return std::nullopt;
}

std::unique_ptr<Device> open_best_device() {
  auto gpu = with_first_gpu([](const GpuName& card) { return open_gpu(card); });
  return gpu ? std::move(*gpu) : open_cpu_device();
}

// Lists what `describe` returns, or else why it can't.
template <class Describe>
void add_listing(std::vector<DeviceListing>& listings, std::string name, Platform platform, const Describe& describe) {
  try {
    listings.push_back({.info = describe()});
  } catch (const Error& error) {
    listings.push_back({.info = {.name = std::move(name), .platform = platform}, .unusable = error.what()});
  }
}

void add_gpus(std::vector<DeviceListing>& listings, const GpuPlatform& gpus) {
  try {
    const auto driver = gpus.load_driver({});
    for (int i = 0; i < driver->device_count(); ++i) {
      add_listing(listings, fmt::format("{}:{}", gpus.name, i), gpus.platform, [&] { return driver->describe(i); });
    }
  } catch (const Error& error) {
    listings.push_back({.info = {.name = std::string(gpus.name), .platform = gpus.platform}, .unusable = error.what()});
  }
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view name) {
  const std::string spelled = to_lower(trim(name));
  if (spelled.empty()) return open_best_device();
  if (spelled == "cpu") return open_cpu_device();
  const auto parts = split(spelled, ':');
  if (parts.size() == 2 && parts[0] == "emu") return open_emu_device(target_named(parts[1]));
  if (const auto card = parse_gpu_name(spelled)) return open_gpu(*card);
  fail(ErrorKind::invalid_input, "unknown device {}; expected cuda:N, hip:N, cpu, or emu:ARCH like emu:sm_80",
       in_quotes(name));
}

std::unique_ptr<Device> open_same_device(std::string_view name, std::string_view identity) {
  const auto card = parse_gpu_name(name);
  if (!card) return open_device(name);
  const auto driver = card->gpus.load_driver({});
  for (int ordinal = 0; ordinal < driver->device_count(); ++ordinal) {
    if (driver->describe(ordinal).identity() == identity) return driver->open(ordinal);
  }
  fail(ErrorKind::unsupported, "{} is not among the visible devices", name);
}

std::string device_for_rank(std::string_view name, int local_rank) {
  const std::string spelled = to_lower(trim(name));
  const auto dealt = [&](const GpuName& first) { return gpu_after(first, local_rank); };
  if (spelled.empty()) return with_first_gpu(dealt).value_or(std::string(name));
  const auto first = parse_gpu_name(spelled);
  return first ? dealt(*first) : std::string(name);
}

std::vector<DeviceListing> list_devices() {
  std::vector<DeviceListing> listings;
  for (const GpuPlatform& gpus : kGpuPlatforms) add_gpus(listings, gpus);
  add_listing(listings, "cpu", Platform::cpu, [] { return open_cpu_device()->info(); });
  for (const Target& target : known_targets()) {
    add_listing(listings, "emu:" + target.arch, Platform::emu, [&] { return open_emu_device(target)->info(); });
  }
  return listings;
}

}  // namespace tilewright
