#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "backends/emu/block.h"
#include "backends/emu/hopper/clocks.h"
#include "backends/tensor_map.h"

namespace tilewright::emu {

using Corner = std::array<int32_t, 4>;

// The emulator's maps hold the description itself, which must break no rule.
tw::TensorMap encode_tensor_map(const TensorMapDescription& description);

// Throws Fault unless the running thread could give it to TMA.
void check_tensor_map(const void* map);

struct TmaLoad {
  const void* shared_to;
  const void* map;
  uint32_t barrier_offset;
  Corner corner;
  uint32_t blocks;  // a bit for each rank that gets the box
  Site site;
};

// For the running thread. The bytes move at once; no thread can tell, since touching them too early is a fault.
void start_tma_load(Block& block, const TmaLoad& load);

// The TMA stores of a cluster's threads. Each thread's groups are an agent, whose tick is the number of the group.
class TmaStores {
 public:
  explicit TmaStores(Clocks& clocks) : clocks_(clocks) {}

  void begin() { groups_.clear(); }
  void start(Block& block, const void* shared_from, const void* map, const Corner& corner, Site site);
  void commit(int fiber) { ++groups_of(fiber).committed; }
  void wait(int fiber, int pending);

  // The report counts blocks from the cluster's first.
  std::optional<Report> find_unfinished() const;

 private:
  struct Groups {
    int agent = 0;
    int32_t committed = 0;
    Moment last;  // store, and where it was started
    Site site = nullptr;
  };

  Groups& groups_of(int fiber);

  Clocks& clocks_;
  std::map<int, Groups> groups_;  // by fiber
};

}  // namespace tilewright::emu
