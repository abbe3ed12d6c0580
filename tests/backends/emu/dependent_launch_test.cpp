// On a card with PDL, a kernel overlaps the stream's previous one until it waits for it.
#include "tests/backends/emu/test_kernel.h"

namespace tilewright::test {
namespace {

TW_WITH_EACH_COMPILER(EmuDependentLaunch);

constexpr const char* kBody = R"(
    shared[thread] = 1;
    if (n == 1 && thread == 5) shared[thread] = in[3];
    if (n == 2 && thread == 5) out[7] = 1;
    if (n == 3) atomic_add(out, 1);
    if (n == 4) cp_async<16>(shared + 64 + 4 * thread, in, 16);
    if (n == 5 && block == 1) return;
    if (n != 6 || thread < 32) pdl_wait();
    out[block * 64 + thread] = in[thread] + shared[thread];)";

TEST_P(EmuDependentLaunch, ReportsGlobalMemoryThatIsTouchedBeforeTheWait) {
  auto kernel = plant(kBody, {.arch = "sm_120", .shared_bytes = 2048, .awaits_earlier_kernel = true});
  kernel.run(0, 2);
  EXPECT_EQ(kernel.out[127], 1);
  const char* early = "before pdl_wait";
  EXPECT_THAT(kernel.report(1), Mentions("thread 5 reads 4 bytes at offset 12 of in", early, "planted:2"));
  EXPECT_THAT(kernel.report(2), Mentions("writes 4 bytes at offset 28 of out", early, "planted:3"));
  EXPECT_THAT(kernel.report(3), Mentions("adds atomically", early, "planted:4"));
  EXPECT_THAT(kernel.report(4), Mentions("reads 16 bytes", early, "planted:5"));
  EXPECT_THAT(kernel.report(5, 2), Mentions("block 1", "ends without pdl_wait"));
  EXPECT_THAT(kernel.report(6), Mentions("thread 32", early, "planted:8"));
}

TEST_P(EmuDependentLaunch, AnEarlierCardRunsItsKernelsInTurn) {
  auto kernel = plant(kBody, {.arch = "sm_89", .shared_bytes = 2048, .awaits_earlier_kernel = true});
  kernel.in[3] = 40;
  kernel.run(1);
  EXPECT_EQ(kernel.out[5], 40);
}

TEST_P(EmuDependentLaunch, TheEntryWaitsForAKernelThatDoesNotItself) {
  auto kernel = plant("out[thread] = in[thread] + 2;", {.arch = "sm_120"});
  kernel.run();
  EXPECT_EQ(kernel.out[63], 2);
}

}  // namespace
}  // namespace tilewright::test
