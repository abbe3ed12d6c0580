#include "backends/emu/block.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace tilewright::emu {

void Block::begin_launch(const Launch& launch) {
  launch_ = &launch;
  wave_size_ = launch.target.wave_size;
  wave_shift_ = std::countr_zero(static_cast<unsigned>(wave_size_));
  matrix_rules_ = emu::matrix_rules(launch.target);
  for (size_t op = 0; op < has_op_.size(); ++op) has_op_[op] = has_matrix_op(launch.target, static_cast<MatrixOp>(op));
  threads_.resize(launch.object.kernel().threads);
  waves_.resize(ceil_div(launch.object.kernel().threads, wave_size_));
  warpgroups_.resize(ceil_div(launch.object.kernel().threads, kWarpgroupThreads));
  first_fiber_ = rank_ * launch.object.kernel().threads;
  memory_.begin_launch(launch, launch.object.kernel().is_hopper ? &clocks_ : nullptr, first_fiber_);
}

void Block::begin(int64_t index) {
  index_ = index;
  idle_polls_ = 0;
  accesses_left_ = kMaxAccessesInATurn;
  std::ranges::fill(threads_, Thread{});
  for (Wave& wave : waves_) wave.arrived = 0;
  std::ranges::fill(warpgroups_, Gathering{});
  at_barrier_ = {};
  memory_.begin_block(static_cast<uint32_t>(index));
}

void Block::run_thread() {
  running = this;
  launch_->object.kernel().run_thread(launch_->args);
  threads_[thread()].ended = true;
  suspend();
}

// As on the card: the system keeps the first KiB, and the top byte names the block.
uint32_t Block::shared_origin() const { return launch_->object.kernel().is_hopper ? rank_ << 24 | 1024 : 0; }

void Block::barrier(const Meeting& meeting) {
  gather(meeting, at_barrier_, launch_->object.kernel().threads, [&] { memory_.pass_barrier(); });
}

void Block::wait(const Meeting& meeting, const Obstacle& obstacle) {
  Thread& own = threads_[thread()];
  own.meeting = meeting;
  own.obstacle = &obstacle;
  suspend();
  own.obstacle = nullptr;
}

void Block::wake_others(int count) {
  const int self = fiber();
  const int first = self - thread() % count;
  for (int other = first + count - 1; other >= first; --other) {
    if (other != self) fibers_.wake_first(other);
  }
}

// Adding zero is how a thread polls, so it lets the others run.
void Block::note_atomic(int amount) {
  constexpr int kMaxIdlePolls = 1 << 20;
  if (amount != 0) {
    idle_polls_ = 0;
    return note_access();
  }
  if (++idle_polls_ == kMaxIdlePolls) {
    fault("is in a deadlock: it polls a counter that its block never changes, and no other block need be running");
  }
  wake(fiber());
  suspend();
}

// A wave that is stuck holds up its warpgroup and any barrier, so it is the cause if there is one.
std::optional<Report> Block::explain_absence() const {
  for (const Wave& wave : waves_) {
    if (auto report = explain_absence(wave, wave_size_, "wave")) return report;
  }
  for (const Gathering& warpgroup : warpgroups_) {
    if (auto report = explain_absence(warpgroup, kWarpgroupThreads, "warpgroup")) return report;
  }
  return explain_absence(at_barrier_, launch_->object.kernel().threads, "block");
}

std::optional<Report> Block::explain_absence(const Gathering& gathering, int size, std::string_view whole) const {
  if (gathering.arrived == 0 || gathering.arrived == size) return std::nullopt;
  const int waiter = gathering.first_thread;
  const Meeting& meeting = threads_[waiter].meeting;
  const int threads = launch_->object.kernel().threads;
  int absent = waiter / size * size;
  while (absent < threads && !threads_[absent].ended && same(threads_[absent].meeting, meeting)) ++absent;

  const std::string waits = fmt::format("is in a deadlock: {} needs the whole {}, but", meeting.primitive, whole);
  Fault fault;
  if (absent == threads) {
    fault = {fmt::format("{} the block's {} threads leave this {} short", waits, threads, whole)};
  } else if (threads_[absent].ended) {
    fault = {fmt::format("{} thread {} has ended", waits, absent)};
  } else if (threads_[absent].obstacle != nullptr) {
    return std::nullopt;  // whatever holds up that thread is the cause
  } else {
    const Meeting& other = threads_[absent].meeting;
    fault = {fmt::format("{} thread {} waits at {}", waits, absent, other.primitive), other.site};
  }
  return Report{fault, index_, waiter, meeting.site};
}

void Block::list_waiters(std::vector<Report>& waiters) const {
  for (int thread = 0; thread < std::ssize(threads_); ++thread) {
    const Thread& waiter = threads_[thread];
    if (waiter.obstacle == nullptr) continue;
    Report report{{"waits " + (*waiter.obstacle)()}, index_, thread, waiter.meeting.site};
    const auto says_the_same = [&](const Report& other) {
      return other.site == report.site && other.fault.what == report.fault.what;
    };
    if (std::ranges::none_of(waiters, says_the_same)) waiters.push_back(std::move(report));
  }
}

void Block::refuse_primitive(std::string_view primitive) const {
  fault("uses {}, which {} lacks", primitive, target().arch);
}

void Block::refuse_divergence(int other) const {
  const Meeting& theirs = threads_[other].meeting;
  throw Fault{fmt::format("diverges: it is at {}, but thread {} is at {} elsewhere",
                          threads_[thread()].meeting.primitive, other, theirs.primitive),
              theirs.site};
}

void Block::refuse_endless_loop() {
  fault("is in a deadlock or an endless loop: it has made {} accesses and met no other thread", kMaxAccessesInATurn);
}

}  // namespace tilewright::emu
