#include "backends/cpu/cpu_device.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <atomic>
#include <thread>
#include <vector>

#include "backends/cpu/kept_team.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/team_ledger.h"
#include "support/files.h"
#include "tests/support/environment.h"
#include "tests/support/instruction_sets.h"

namespace tilewright::cpu {
namespace {

using namespace std::chrono_literals;
using test::ScopedVariable;

TEST(CpuDevice, ItsKeyNamesTheInstructionSetAndTheThreads) {
  const ScopedVariable threads("OMP_NUM_THREADS", "5,2");
  test::for_each_instruction_set([] {
    const DeviceInfo info = open_cpu_device()->info();
    EXPECT_EQ(info.compute_units, 5);
    EXPECT_EQ(info.target.arch, instruction_set());
    EXPECT_THAT(info.key, testing::MatchesRegex(info.target.arch + "-[a-z0-9_]+-5t"));
  });
}

TEST(CpuDevice, AKeyIsAPlainFolderName) {
  EXPECT_EQ(device_key("avx512", "Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz", 8), "avx512-intel_xeon_gold_6248-8t");
  EXPECT_EQ(device_key("avx2", "AMD EPYC 7763 64-Core Processor", 2), "avx2-amd_epyc_7763_64_core-2t");
  EXPECT_EQ(device_key("generic", "../", 1), "generic-unknown-1t");
}

TEST(CpuDevice, IgnoresAMalformedThreadCount) {
  const ScopedVariable unset("OMP_NUM_THREADS", std::nullopt);
  const int usual = usable_threads();
  for (const char* text : {"0", "-2", "many", "99999999999"}) {
    const ScopedVariable threads("OMP_NUM_THREADS", text);
    EXPECT_EQ(usable_threads(), usual) << text;
  }
}

TEST(CpuDevice, HonoursAffinity) {
  const ScopedVariable unset("OMP_NUM_THREADS", std::nullopt);
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_threads(), 1);
  }).join();
}

GroupLimits limits_of(std::initializer_list<std::pair<const char*, const char*>> files) {
  const test::TemporaryFolder root;
  for (const auto& [path, contents] : files) write_file_atomically(root.path() / path, contents);
  return read_group_limits(root.path());
}

TEST(GroupLimits, TakesTheTightestAncestorInVersionTwo) {
  const GroupLimits limits = limits_of({{"proc/self/cgroup", "0::/pod/job:1\n"},
                                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                                        {"sys/fs/cgroup/pod/memory.max", "max\n"},
                                        {"sys/fs/cgroup/pod/job:1/cpu.max", "400000 100000\n"},
                                        {"sys/fs/cgroup/pod/job:1/memory.max", "4096\n"}});
  EXPECT_EQ(limits.cpus, 2.5);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(GroupLimits, ReadsVersionOneInAContainerThatSeesOnlyItsOwnGroup) {
  const GroupLimits limits = limits_of({{"proc/self/cgroup", "4:cpu,cpuacct:/docker/abc\n"},
                                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n"},
                                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.cpus, 3);
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
}

TEST(GroupLimits, AreAbsentWhenUnlimited) {
  EXPECT_EQ(limits_of({}).cpus, std::nullopt);
  EXPECT_EQ(limits_of({{"proc/self/cgroup", "0::/\n1:cpu:/\n"},
                       {"sys/fs/cgroup/cpu.max", "max 100000\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}})
                .cpus,
            std::nullopt);
}

TEST(Parallel, CoversEachIndexOnce) {
  for (const int threads : {1, 2, 5}) {
    for (const int64_t count : {0, 1, 7, 1001}) {
      std::vector<int> visits(count);
      parallel_for(threads, count, kMinParallelWork, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++visits[i];
      });
      EXPECT_EQ(visits, std::vector<int>(count, 1));
    }
  }
}

TEST(Parallel, TasksThatOverlapHaveDifferentWorkers) {
  // A new thread has a fresh ledger, so its first loop is sure to get a team.
  std::thread([] {
    std::atomic<int> started = 0;
    std::vector<int> workers(3);
    parallel_tasks(3, 3, kMinParallelWork, [&](int64_t task, int worker) {
      workers[task] = worker;
      ++started;
      for (int waits = 0; started < 3 && waits < 30000; ++waits) std::this_thread::sleep_for(1ms);
    });
    EXPECT_THAT(workers, testing::UnorderedElementsAre(0, 1, 2));
  }).join();
}

TEST(Parallel, SmallWorkStaysOnTheCallingThread) {
  const auto caller = std::this_thread::get_id();
  parallel_tasks(4, 100, kMinParallelWork - 1, [&](int64_t, int) { EXPECT_EQ(std::this_thread::get_id(), caller); });
}

TEST(KeptTeam, RunsEveryTaskOfManyLoopsOnce) {
  std::thread([] {
    std::vector<int> visits(7);
    keep_team(3, [&] {
      for (int loop = 1; loop <= 20000; ++loop) {
        parallel_tasks(3, std::ssize(visits), kMinParallelWork, [&](int64_t task, int) { ++visits[task]; });
        ASSERT_THAT(visits, testing::Each(loop));
      }
    });
  }).join();
}

TEST(KeptTeam, SharesALoopAndKeepsAnInnerOneOnItsThread) {
  std::thread([] {
    std::atomic<int> started = 0;
    std::vector<int> workers(3), inner_sums(3);
    keep_team(3, [&] {
      parallel_tasks(3, 3, kMinParallelWork, [&](int64_t task, int worker) {
        workers[task] = worker;
        parallel_tasks(3, 5, kMinParallelWork, [&](int64_t inner, int) { inner_sums[task] += inner; });
        ++started;
        for (int waits = 0; started < 3 && waits < 30000; ++waits) std::this_thread::sleep_for(1ms);
      });
    });
    EXPECT_THAT(workers, testing::UnorderedElementsAre(0, 1, 2));
    EXPECT_THAT(inner_sums, testing::Each(10));
  }).join();
}

TEST(KeptTeam, PassesOnAnErrorAndEnds) {
  std::thread([] {
    EXPECT_THROW(keep_team(2, [] { throw std::range_error("a launch was refused"); }), std::range_error);
    std::atomic<int> tasks = 0;
    parallel_tasks(2, 9, kMinParallelWork, [&](int64_t, int) { ++tasks; });
    EXPECT_EQ(tasks, 9);
  }).join();
}

TEST(TeamLedger, RidesOutOneStallButPausesAfterMany) {
  TeamLedger ledger;
  const auto now = TeamLedger::Clock::now();
  ledger.record(now, 10s);
  ledger.record(now, -4ms);
  EXPECT_TRUE(ledger.team_pays(now));
  for (int i = 0; i < 5; ++i) ledger.record(now, -4ms);
  EXPECT_FALSE(ledger.team_pays(now + 40ms));
  EXPECT_TRUE(ledger.team_pays(now + 100ms));
}

TEST(TeamLedger, TriesAgainSoonEvenAfterAVeryLongStall) {
  TeamLedger ledger;
  const auto now = TeamLedger::Clock::now();
  ledger.record(now, -1h);
  EXPECT_TRUE(ledger.team_pays(now + 1s));
}

TEST(Scratch, ItsCountedSizeSufficesAtAnyAddress) {
  Scratch counter;
  EXPECT_EQ(counter.take<char>(3), nullptr);
  counter.take<float>(32);
  std::vector<std::byte> memory(2 * counter.bytes());
  for (int offset = 0; offset < 64; ++offset) {
    Scratch scratch(memory.data() + offset);
    scratch.take<char>(3);
    const float* last = scratch.take<float>(32);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(last) % 64, 0);
    EXPECT_LE(reinterpret_cast<const std::byte*>(last + 32), memory.data() + offset + counter.bytes());
  }
}

}  // namespace
}  // namespace tilewright::cpu
