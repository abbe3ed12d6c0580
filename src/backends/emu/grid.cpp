#include "backends/emu/grid.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <numeric>

#include "backends/emu/cluster.h"

namespace tilewright::emu {
namespace {

class Grid {
 public:
  Grid(const Launch& launch, int64_t clusters, EmuCounts& counts)
      : launch_(launch), clusters_(clusters), step_(clusters * 5 / 8), counts_(counts) {
    while (std::gcd(step_, clusters_) != 1) ++step_;
  }

  // Each of the host's threads calls this.
  void work() noexcept {
    try {
      // Its stacks and shadow memory are kept for the next launch.
      thread_local const auto cluster = std::make_unique<Cluster>();
      cluster->begin_launch(launch_);
      for (int64_t turn = next_turn_++; turn < clusters_; turn = next_turn_++) {
        if (auto report = cluster->run(cluster_at(turn))) stop_with(turn, std::move(*report));
      }
      for (int rank = 0; rank < cluster->size(); ++rank) add_counts(cluster->block(rank).memory());
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
  }

  std::optional<Report> outcome() const {
    if (error_) std::rethrow_exception(error_);
    return report_;
  }

 private:
  // From the last block backwards in long steps, which is unlike any order that a kernel might count on.
  int64_t cluster_at(int64_t turn) const { return clusters_ - 1 - turn * step_ % clusters_; }

  // All earlier turns have begun and will finish, so keeping the earliest gives the same report on any machine.
  void stop_with(int64_t turn, Report report) {
    next_turn_ = clusters_;
    const std::lock_guard lock(mutex_);
    if (report_ && reported_turn_ < turn) return;
    report_ = std::move(report);
    reported_turn_ = turn;
  }

  void add_counts(const BlockMemory& memory) {
    const std::lock_guard lock(mutex_);
    const std::vector<Footprint>& footprints = launch_.regions.footprints();
    for (size_t i = 0; i < footprints.size(); ++i) counts_.bytes_read[footprints[i].name()] += memory.bytes_read()[i];
    counts_.shared_cycles += memory.bank_cycles().actual;
    counts_.ideal_shared_cycles += memory.bank_cycles().ideal;
  }

  const Launch& launch_;
  int64_t clusters_;
  int64_t step_;
  std::atomic<int64_t> next_turn_ = 0;

  std::mutex mutex_;
  EmuCounts& counts_;
  std::optional<Report> report_;
  int64_t reported_turn_ = 0;
  std::exception_ptr error_;
};

}  // namespace

std::optional<Report> run_grid(const Launch& launch, int64_t blocks, EmuCounts& counts) {
  counts.blocks = std::max(counts.blocks, blocks);
  const int64_t clusters = blocks / launch.object.kernel().cluster_blocks;
  Grid grid(launch, clusters, counts);
#pragma omp parallel if (clusters > 1)
  grid.work();
  return grid.outcome();
}

}  // namespace tilewright::emu
