#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/emu/block.h"
#include "backends/emu/hopper/mbarriers.h"
#include "backends/emu/hopper/tma.h"
#include "backends/emu/hopper/warpgroups.h"

namespace tilewright::emu {

// Runs clusters, one at a time, on one thread of the host. Most kernels have clusters of a single block.
class Cluster {
 public:
  // The one that is running on this thread of the host.
  static Cluster& current() { return *running; }

  void begin_launch(const Launch& launch);
  std::optional<Report> run(int64_t index);

  int size() const { return launch_->object.kernel().cluster_blocks; }
  Block& block(int rank) { return *blocks_[rank]; }

  // The rest is for the running thread of a Hopper kernel, and throws Fault.

  Clocks& clocks() { return clocks_; }
  Mbarriers& mbarriers() { return mbarriers_; }
  TmaStores& stores() { return stores_; }
  Warpgroups& warpgroups() { return warpgroups_; }

  void note_arguments(const void* args) { arguments_[fibers_.current()] = static_cast<const char*>(args); }
  bool is_in_arguments(const void* start, size_t bytes) const;
  // Time passes only as it is looked at.
  uint32_t read_clock() { return nanoseconds_ += 32; }
  // One lane calls it for each wave.
  void barrier(const Meeting& meeting);

 private:
  static void run_thread();
  void begin_hopper_state();
  std::optional<Report> explain_end() const;

  static constinit inline thread_local Cluster* running = nullptr;

  const Launch* launch_ = nullptr;
  int64_t first_block_ = 0;
  Fibers fibers_;
  std::optional<Report> report_;
  std::vector<std::unique_ptr<Block>> blocks_;

  Clocks clocks_;
  Mbarriers mbarriers_{clocks_};
  TmaStores stores_{clocks_};
  Warpgroups warpgroups_{clocks_};
  std::vector<const char*> arguments_;  // by fiber
  std::vector<int> at_barrier_;         // a fiber of each wave
  uint32_t nanoseconds_ = 0;
};

}  // namespace tilewright::emu
