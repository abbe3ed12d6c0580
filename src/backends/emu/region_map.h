#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/emu/fault.h"

namespace tilewright::emu {

// The bytes of one Region: its elements, and not the gaps between them. It takes no memory for its size.
class Footprint {
 public:
  explicit Footprint(const Region& region);

  const std::string& name() const { return name_; }
  bool writable() const { return writable_; }
  int64_t offset_of(const void* address) const { return reinterpret_cast<intptr_t>(address) - begin_; }

  bool holds(const void* address, size_t bytes) const {
    const auto offset = static_cast<uint64_t>(offset_of(address));
    return offset < extent_ && holds_from(0, offset, bytes);
  }

  // Zero for an address between the first byte and the last.
  uint64_t distance_to(const void* address) const;
  // Like "at offset 128 of k, bf16[4, 16] with strides [16, 1], past its end".
  std::string locate(const void* address, size_t bytes) const;

 private:
  // In bytes. `inner_extent` is that of one entry.
  struct Dimension {
    uint64_t count, stride, inner_extent;
  };

  bool holds_from(size_t dim, uint64_t offset, size_t bytes) const;

  intptr_t begin_ = 0;
  uint64_t extent_ = 0;
  uint64_t run_ = 0;                   // the bytes of a contiguous run
  std::vector<Dimension> dimensions_;  // those outside a run, widest stride first
  bool writable_ = false;
  std::string name_;
  Tensor tensor_;
};

// The global memory that a launch may touch.
class RegionMap {
 public:
  explicit RegionMap(std::span<const Region> regions);

  // Writable ones come first, so that where regions overlap, a byte that may be written is found as such.
  const std::vector<Footprint>& footprints() const { return footprints_; }

  // Null if none holds all of the bytes.
  const Footprint* find(const void* address, size_t bytes) const {
    for (const Footprint& footprint : footprints_) {
      if (footprint.holds(address, bytes)) return &footprint;
    }
    return nullptr;
  }

  // Where an address lies, in terms of the nearest region.
  std::string locate(const void* address, size_t bytes) const;

 private:
  std::vector<Footprint> footprints_;
};

}  // namespace tilewright::emu
