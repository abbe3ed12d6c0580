#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/target.h"

namespace tilewright {

enum class Platform { cuda, hip, emu, cpu };

struct DeviceInfo {
  std::string name;  // "cuda:0", "emu:sm_80", "cpu"
  Platform platform = Platform::cpu;
  Target target;      // on `cpu`, its arch is the instruction set
  std::string label;  // the marketing name, for people only
  // Names the device's folder of configs: gpu_key(), or "<instruction set>-<model>-<threads>t" on `cpu`. What comes
  // before the first '-' is always target.arch.
  std::string key;
  int compute_units = 1;  // threads on `cpu`
  int64_t memory_bytes = 0;
  int64_t last_level_cache_bytes = 0;
  // As the driver reports it: 12020 for CUDA 12.2. Zero where there is no driver.
  int driver_version = 0;
  // These two are empty unless it is a real GPU. Unlike its name, they are the same in every process.
  std::string bus_id;  // like "0000:17:00.0"; the MIG slices of a card have one
  std::string uuid;    // each slice has its own
  bool has_unified_memory = false;
  bool uses_mps = false;  // a fault in one process then ends the card's other clients too

  // Some of AMD's cards and partitions report no UUID of their own, so the bus is part of it.
  std::string identity() const { return uuid + bus_id; }
};

// Like "sm_90a-132cu-80gb". The size is nominal, since what a card reports varies with its driver and ECC.
std::string gpu_key(std::string_view arch, int compute_units, int64_t memory_bytes);

// How many L2 caches the device deals its blocks out to.
int chiplets_of(const DeviceInfo& device);

// A card that need not be present, from an architecture (meaning its typical card) or a device key.
DeviceInfo describe_gpu(std::string_view arch_or_key);

}  // namespace tilewright
