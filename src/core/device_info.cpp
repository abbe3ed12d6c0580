#include "core/device_info.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

int nominal_gib(int64_t memory_bytes) {
  constexpr std::array kSoldSizes{2, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 144, 180, 192, 256, 288};
  // Cards report up to 9% less than is printed on them, and at most a little more.
  const double reported = static_cast<double>(memory_bytes) / kGiB;
  for (const int size : kSoldSizes) {
    if (reported <= size * 1.02 && reported >= size * 0.88) return size;
  }
  return static_cast<int>(std::ceil(reported));
}

int64_t key_field(std::string_view key, std::string_view field, std::string_view unit) {
  constexpr int64_t kLargest = 100000;
  const auto value = field.ends_with(unit) ? parse_integer(field.substr(0, field.size() - unit.size())) : std::nullopt;
  if (!value || *value <= 0 || *value > kLargest) {
    fail(ErrorKind::invalid_input, "{} is not a device key; expected one like sm_90a-132cu-80gb", in_quotes(key));
  }
  return *value;
}

}  // namespace

std::string gpu_key(std::string_view arch, int compute_units, int64_t memory_bytes) {
  return fmt::format("{}-{}cu-{}gb", arch, compute_units, nominal_gib(memory_bytes));
}

int chiplets_of(const DeviceInfo& device) {
  const int units = device.target.chiplet_units;
  return units == 0 ? 1 : std::max(device.compute_units / units, 1);
}

DeviceInfo describe_gpu(std::string_view arch_or_key) {
  const auto fields = split(arch_or_key, '-');
  DeviceInfo info{.target = target_named(fields[0])};
  info.name = info.target.arch;
  info.platform = info.target.vendor == Vendor::nvidia ? Platform::cuda : Platform::hip;
  info.label = info.target.card;
  info.compute_units = info.target.compute_units;
  info.memory_bytes = info.target.memory_gib * kGiB;
  if (fields.size() > 1) {
    info.compute_units = static_cast<int>(key_field(arch_or_key, fields[1], "cu"));
    info.memory_bytes = key_field(arch_or_key, fields.size() == 3 ? fields[2] : "", "gb") * kGiB;
  }
  info.key = gpu_key(info.target.arch, info.compute_units, info.memory_bytes);
  return info;
}

}  // namespace tilewright
