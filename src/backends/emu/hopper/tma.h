#pragma once

#include <array>
#include <cstdint>

#include "backends/emu/fault.h"
#include "backends/tensor_map.h"

namespace tilewright::emu {

class Block;

// The emulator's maps hold the description itself, which must break no rule.
tw::TensorMap encode_tensor_map(const TensorMapDescription& description);

struct TmaLoad {
  const void* shared_to;
  const void* map;
  uint32_t barrier_offset;
  std::array<int32_t, 4> corner;
  uint32_t blocks;  // a bit for each rank that gets the box
  Site site;
};

// For the running thread. The bytes move at once; no thread can tell, since touching them too early is a fault.
void start_tma_load(Block& block, const TmaLoad& load);

}  // namespace tilewright::emu
