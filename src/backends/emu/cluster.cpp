#include "backends/emu/cluster.h"

#include <algorithm>

namespace tilewright::emu {
namespace {

// Which of the waits is the mistake can't be told, so the report has them all.
Report report_deadlock(std::vector<Report> waiters) {
  constexpr size_t kMaxListed = 6;
  Report report = waiters.front();
  report.fault.what = "is in a deadlock: it " + report.fault.what;
  waiters.resize(std::min(waiters.size(), kMaxListed));
  report.others.assign(waiters.begin() + 1, waiters.end());
  return report;
}

}  // namespace

void Cluster::begin_launch(const Launch& launch) {
  launch_ = &launch;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == std::ssize(blocks_)) blocks_.push_back(std::make_unique<Block>(rank, fibers_, clocks_, report_));
    block(rank).begin_launch(launch);
  }
}

std::optional<Report> Cluster::run(int64_t index) {
  running = this;
  first_block_ = index * size();
  report_.reset();
  if (launch_->object.kernel().is_hopper) begin_hopper_state();
  for (int rank = 0; rank < size(); ++rank) block(rank).begin(first_block_ + rank);
  fibers_.run(size() * launch_->object.kernel().threads, run_thread);
  for (int rank = 0; rank < size(); ++rank) block(rank).memory().end_block();
  return report_ ? report_ : explain_end();
}

void Cluster::begin_hopper_state() {
  const int threads = launch_->object.kernel().threads;
  clocks_.begin(size(), threads);
  mbarriers_.begin(size(), threads);
  stores_.begin();
  warpgroups_.begin(launch_->object.kernel(), fibers_);
  arguments_.resize(static_cast<size_t>(size()) * threads);
  at_barrier_.clear();
}

void Cluster::run_thread() {
  Cluster& cluster = current();
  cluster.block(cluster.fibers_.current() / cluster.launch_->object.kernel().threads).run_thread();
}

// No thread can run, which is as it should be only if all have ended and left nothing under way.
std::optional<Report> Cluster::explain_end() const {
  std::vector<Report> waiters;
  for (int rank = 0; rank < size(); ++rank) {
    if (auto report = blocks_[rank]->explain_absence()) return report;
    blocks_[rank]->list_waiters(waiters);
  }
  if (!waiters.empty()) return report_deadlock(std::move(waiters));
  for (int rank = 0; rank < size(); ++rank) {
    if (blocks_[rank]->memory().has_awaited()) continue;
    return Report{{"ends without pdl_wait, so the stream's next kernel could overtake the previous one"},
                  first_block_ + rank};
  }
  if (!launch_->object.kernel().is_hopper) return std::nullopt;
  auto report = warpgroups_.find_unfinished();
  if (!report) report = mbarriers_.find_unfinished();
  if (!report) report = stores_.find_unfinished();
  if (report) report->block += first_block_;
  return report;
}

bool Cluster::is_in_arguments(const void* start, size_t bytes) const {
  const int64_t offset = reinterpret_cast<intptr_t>(start) - reinterpret_cast<intptr_t>(arguments_[fibers_.current()]);
  return offset >= 0 && offset + static_cast<int64_t>(bytes) <= launch_->object.kernel().args_bytes;
}

void Cluster::barrier(const Meeting& meeting) {
  Block& own = Block::current();
  const int threads = size() * launch_->object.kernel().threads;
  const int waves = threads / kHopperWaveSize;
  if (std::ssize(at_barrier_) < waves - 1) {
    at_barrier_.push_back(own.fiber());
    return own.wait(meeting, [this, waves] {
      return fmt::format("at cluster_barrier, which {} of {} waves have reached", at_barrier_.size(), waves);
    });
  }
  for (int rank = 0; rank < size(); ++rank) block(rank).memory().pass_barrier();
  clocks_.synchronise(0, threads);
  for (const int fiber : at_barrier_) own.wake(fiber);
  at_barrier_.clear();
}

}  // namespace tilewright::emu
