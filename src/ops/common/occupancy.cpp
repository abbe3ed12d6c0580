#include "ops/common/occupancy.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tilewright {

int resident_blocks(const BlockNeeds& block, const Target& target) {
  const ComputeUnit& unit = target.unit;
  // A wave takes its registers from one quarter of the file, in eights.
  constexpr int kQuarters = 4;
  const int64_t wave_registers = round_up(std::max(block.registers, 1), 8) * target.wave_size;
  const int64_t waves =
      std::min<int64_t>(unit.registers / kQuarters / wave_registers * kQuarters, unit.threads / target.wave_size);
  const int by_shared_memory = unit.shared_bytes / std::max(block.shared_bytes + unit.reserved_shared_bytes, 1);
  return std::min({static_cast<int>(waves / ceil_div(block.threads, target.wave_size)), by_shared_memory, unit.blocks});
}

}  // namespace tilewright
