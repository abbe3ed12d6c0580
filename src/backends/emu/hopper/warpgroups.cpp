#include "backends/emu/hopper/warpgroups.h"

#include <algorithm>
#include <utility>

#include "backends/emu/hopper/matrix_descriptor.h"

namespace tilewright::emu {
namespace {

constexpr int kBlockRegisters = 65536;
constexpr int kMinRegisters = 24;
constexpr int kMaxRegisters = 256;
constexpr int kRegisterStep = 8;

void meet_in_wave(Block& block, const Meeting& meeting) {
  block.meet(meeting, [](Block::Wave&) {});
}

}  // namespace

void Warpgroups::begin(const tw::emu::Kernel& kernel, const Fibers& fibers) {
  block_threads_ = kernel.threads;
  hides_accumulators_ = !kernel.reports_locals;
  if (!core_) core_ = std::make_unique<TensorCore>();
  pools_.assign(kernel.cluster_blocks, {});
  threads_.resize(static_cast<size_t>(kernel.cluster_blocks) * kernel.threads);
  for (int fiber = 0; fiber < std::ssize(threads_); ++fiber) {
    Thread& thread = threads_[fiber];
    thread.registers.begin(fibers.top_of(fiber));
    thread.register_count = std::min(kBlockRegisters / kernel.threads / kRegisterStep * kRegisterStep, kMaxRegisters);
    thread.committed = thread.group = 0;
  }
}

void Warpgroups::fence(Block& block, Site site) {
  static constexpr std::string_view kName = "wgmma_fence";
  threads_[block.fiber()].registers.fence();
  meet_in_wave(block, {kName, site});
}

void Warpgroups::commit(Block& block, Site site) {
  static constexpr std::string_view kName = "wgmma_commit";
  ++threads_[block.fiber()].committed;
  meet_in_wave(block, {kName, site});
}

void Warpgroups::wait(Block& block, int pending, Site site) {
  static constexpr std::string_view kName = "wgmma_wait";
  meet_in_wave(block, {kName, site});
  const int fiber = block.fiber();
  clocks_.finish_groups(fiber, threads_[fiber].committed - pending);
  registers(fiber).finish_groups(clocks_.groups_done(fiber));
}

void Warpgroups::start(Block& block, const Wgmma& wgmma, float* acc, const void* a_words, Site site) {
  static constexpr std::string_view kName = "wgmma";
  const int fiber = block.fiber();
  Thread& thread = threads_[fiber];
  thread.wgmma = wgmma;
  thread.acc = acc;
  thread.a_words = a_words;
  thread.group = thread.committed + 1;
  thread.site = site;
  thread.registers.lend_accumulator(acc, wgmma.count, thread.group);
  if (a_words != nullptr) thread.registers.lend_operand(a_words, thread.group);
  block.meet_in_warpgroup({kName, site}, [&] { execute(block, fiber - block.thread() % kWarpgroupThreads, site); });
  if (hides_accumulators_) thread.registers.hide(acc, wgmma.count);
}

void Warpgroups::execute(Block& block, int first_fiber, Site site) {
  const std::span threads(&threads_[first_fiber], kWarpgroupThreads);
  const Thread& first = threads[0];
  for (int i = 1; i < kWarpgroupThreads; ++i) {
    if (threads[i].wgmma == first.wgmma && threads[i].group == first.group) continue;
    fault("diverges: threads {} and {} differ in the descriptors, the accumulation or the group of a wgmma",
          first_fiber % block_threads_, (first_fiber + i) % block_threads_);
  }
  BlockMemory& memory = block.memory();
  const auto descriptor = [&](uint64_t bits) {
    return MatrixDescriptor(bits, block.shared_origin(), memory.ordered().bytes());
  };
  const int columns = 2 * first.wgmma.count;
  core_->begin(first.wgmma.type, columns);

  if (first.a_words != nullptr) {
    for (int i = 0; i < kWarpgroupThreads; ++i) core_->load_a_from_registers(i, threads[i].a_words);
  } else {
    descriptor(first.wgmma.a).list_k_major(TensorCore::kRows, chunks_);
    // Each wave reads only its own rows of A.
    const size_t each = chunks_.size() / kWarpgroupWaves;
    for (int wave = 0; wave < kWarpgroupWaves; ++wave) {
      memory.ordered().read_by_wgmma(first_fiber + wave * kHopperWaveSize, 1,
                                     std::span(chunks_).subspan(wave * each, each), first.group, site);
    }
    memory.banks().count_without_conflicts(std::ssize(chunks_) * kChunkBytes);
    core_->load_a(memory.shared_base(), chunks_);
  }

  const MatrixDescriptor b = descriptor(first.wgmma.b);
  first.wgmma.transpose_b ? b.list_mn_major(columns, chunks_) : b.list_k_major(columns, chunks_);
  memory.ordered().read_by_wgmma(first_fiber, kWarpgroupWaves, chunks_, first.group, site);
  memory.banks().count_without_conflicts(std::ssize(chunks_) * kChunkBytes);
  core_->load_b(memory.shared_base(), chunks_, first.wgmma.transpose_b);

  core_->multiply();
  for (int i = 0; i < kWarpgroupThreads; ++i) core_->store_accumulator(i, threads[i].acc, first.wgmma.accumulate);
}

void Warpgroups::set_registers(Block& block, int count, bool grows, Site site) {
  static constexpr std::array<std::string_view, 2> kNames{"shrink_registers", "grow_registers"};
  const Meeting meeting{kNames[grows ? 1 : 0], site};
  if (count < kMinRegisters || count > kMaxRegisters || count % kRegisterStep != 0) {
    fault("asks for {} registers, which is not a multiple of 8 from 24 to 256", count);
  }
  int& own = threads_[block.fiber()].register_count;
  if (grows ? count < own : count > own) fault("calls {}<{}> while it has {}", meeting.primitive, count, own);
  const int change = count - std::exchange(own, count);
  block.meet_in_warpgroup(meeting, [&] { trade_registers(block, change, meeting); });
}

void Warpgroups::trade_registers(Block& block, int change, const Meeting& meeting) {
  Pool& pool = pools_[block.rank()];
  while (pool.spare < change) {
    pool.waiters.push_back(block.fiber());
    block.wait(meeting, [&pool, change] {
      return fmt::format("for {} more registers a thread, but other warpgroups have left only {}", change, pool.spare);
    });
  }
  pool.spare -= change;
  if (change >= 0) return;
  for (const int fiber : std::exchange(pool.waiters, {})) block.wake(fiber);
}

std::optional<Report> Warpgroups::find_unfinished() const {
  for (int fiber = 0; fiber < std::ssize(threads_); ++fiber) {
    if (threads_[fiber].group <= clocks_.groups_done(fiber)) continue;
    return Report{{"ends without having committed and waited for a wgmma"},
                  fiber / block_threads_,
                  fiber % block_threads_,
                  threads_[fiber].site};
  }
  return std::nullopt;
}

}  // namespace tilewright::emu
