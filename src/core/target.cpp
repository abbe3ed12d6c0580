#include "core/target.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/error.h"
#include "core/strings.h"

namespace tilewright {
namespace {

constexpr int kKiB = 1024;
constexpr std::array<std::string_view, 4> kTierNames{"hopper", "matrix", "portable", "simd"};

bool made_of(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

std::optional<Target> unlisted_target(std::string_view arch) {
  Target target{.arch = std::string(arch), .wave_size = 32, .card = "unlisted", .compute_units = 64, .memory_gib = 16};
  if (arch.size() < 5 || arch.size() > 7) return std::nullopt;
  const std::string_view number = arch.substr(3);
  if (arch.starts_with("sm_") && made_of(number, "0123456789")) {
    target.vendor = Vendor::nvidia;
    target.shared_bytes = 48 * kKiB;
    target.unit = {target.shared_bytes, 65536, 1024, 16};
    return target;
  }
  if (arch.starts_with("gfx") && number.size() >= 3 && made_of(number, "0123456789abcdef")) {
    target.vendor = Vendor::amd;
    target.shared_bytes = 64 * kKiB;
    target.unit = {target.shared_bytes, 65536, 1024, 16};
    // Three-digit names are GCN and CDNA; RDNA has four, and compiles to waves of 32.
    if (number.size() == 3) target.wave_size = 64;
    return target;
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(Tier tier) { return kTierNames.at(static_cast<size_t>(tier)); }

Tier parse_tier(std::string_view name) {
  const auto* found = std::find(kTierNames.begin(), kTierNames.end(), to_lower(name));
  if (found == kTierNames.end()) {
    fail(ErrorKind::invalid_input, "unknown tier {}; expected one of {}", in_quotes(name), join(kTierNames, ", "));
  }
  return static_cast<Tier>(found - kTierNames.begin());
}

bool Target::supports(Tier tier) const {
  switch (tier) {
    case Tier::hopper: return arch == "sm_90a";
    case Tier::matrix: return matrix_unit != MatrixUnit::none;
    case Tier::portable: return vendor != Vendor::host;
    case Tier::simd: break;
  }
  return vendor == Vendor::host;
}

std::span<const Target> known_targets() {
  using enum Vendor;
  using enum MatrixUnit;
  using enum DType;
  // On sm_90a and sm_100, FP8 mma.sync compiles to conversions and FP16 instructions, so it doesn't count.
  static const std::vector<Target> kTargets{
      {"sm_75", nvidia, none, 32, 64 * kKiB, e4m3fn, false, "T4", 40, 16, {64 * kKiB, 65536, 1024, 16}},
      {"sm_80", nvidia, mma_sync, 32, 163 * kKiB, e4m3fn, false, "A100", 108, 80, {164 * kKiB, 65536, 2048, 32}},
      {"sm_86", nvidia, mma_sync, 32, 99 * kKiB, e4m3fn, false, "A10", 72, 24, {100 * kKiB, 65536, 1536, 16}},
      {"sm_89", nvidia, mma_sync, 32, 99 * kKiB, e4m3fn, true, "L40S", 142, 48, {100 * kKiB, 65536, 1536, 24}},
      {"sm_90a", nvidia, mma_sync, 32, 227 * kKiB, e4m3fn, false, "H100 SXM", 132, 80, {228 * kKiB, 65536, 2048, 32}},
      {"sm_100", nvidia, mma_sync, 32, 227 * kKiB, e4m3fn, false, "B200", 148, 180, {228 * kKiB, 65536, 2048, 32}},
      {"sm_120", nvidia, mma_sync, 32, 99 * kKiB, e4m3fn, true, "RTX 5090", 170, 32, {100 * kKiB, 65536, 1536, 24}},
      {"gfx90a", amd, mfma, 64, 64 * kKiB, e4m3fn, false, "MI210", 104, 64, {64 * kKiB, 131072, 2048, 16}},
      {"gfx942", amd, mfma, 64, 64 * kKiB, e4m3fnuz, true, "MI300X", 304, 192, {64 * kKiB, 131072, 2048, 16}, 38},
      {"gfx1100", amd, none, 32, 64 * kKiB, e4m3fn, false, "RX 7900 XTX", 96, 24, {64 * kKiB, 98304, 1024, 16}},
      {"gfx1201", amd, none, 32, 64 * kKiB, e4m3fn, false, "RX 9070 XT", 64, 16, {64 * kKiB, 98304, 1024, 16}},
  };
  return kTargets;
}

std::optional<Target> find_target(std::string_view arch) {
  if (arch == "sm_90") arch = "sm_90a";
  for (const Target& target : known_targets()) {
    if (target.arch == arch) return target;
  }
  return unlisted_target(arch);
}

Target target_named(std::string_view arch) {
  if (auto target = find_target(to_lower(arch))) return *target;
  std::vector<std::string_view> names;
  for (const Target& target : known_targets()) names.push_back(target.arch);
  fail(ErrorKind::invalid_input, "unknown architecture {}; known ones are {}", in_quotes(arch), join(names, ", "));
}

}  // namespace tilewright
