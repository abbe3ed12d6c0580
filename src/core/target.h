#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/dtype.h"

namespace tilewright {

enum class Vendor { nvidia, amd, host };
enum class MatrixUnit { none, mma_sync, mfma };
enum class Tier { hopper, matrix, portable, simd };

std::string_view name_of(Tier tier);
// Throws, listing the tiers, if `name` is not one.
Tier parse_tier(std::string_view name);

// What the blocks that run together on one compute unit have to share.
struct ComputeUnit {
  int shared_bytes = 0;
  int registers = 0;  // of 32 bits
  int threads = 0;
  int blocks = 0;
};

// What kernels may assume of an architecture.
struct Target {
  std::string arch;
  Vendor vendor = Vendor::host;
  MatrixUnit matrix_unit = MatrixUnit::none;
  int wave_size = 1;
  int shared_bytes = 0;  // the most that one block may use
  // What `fp8` means in a problem line. Cards with no format of their own read the one that checkpoints use.
  DType fp8_format = DType::e4m3fn;
  bool has_fp8_mma = false;  // matrix instructions that take fp8_format at full rate
  // A typical card, whose size `emu` and `compile` assume.
  std::string card;
  int compute_units = 0;
  int memory_gib = 0;
  ComputeUnit unit;
  // Compute units that share an L2 cache, where a card has several and deals its blocks out to them in turn.
  int chiplet_units = 0;

  bool supports(Tier tier) const;
};

std::span<const Target> known_targets();
// A row of the table; or, for any other well-formed "sm_NN" or "gfxNNN", limits that every such card meets.
std::optional<Target> find_target(std::string_view arch);
// As find_target, but throws, listing the known architectures.
Target target_named(std::string_view arch);

}  // namespace tilewright
