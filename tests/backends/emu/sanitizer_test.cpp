#include <sys/mman.h>

#include <numeric>

#include "support/subprocess.h"
#include "tests/backends/emu/test_kernel.h"

// Each test plants a bug. Where `n` selects it, the same binary is also shown to pass without it.
namespace tilewright::test {
namespace {

using ::testing::ContainsRegex;

TW_WITH_EACH_COMPILER(EmuSanitizer);

TEST_P(EmuSanitizer, NamesKernelBlockThreadAndLines) {
  auto kernel = plant(R"(
    const auto fetch = [&](int at) __attribute__((always_inline)) { return in[at]; };
    out[block * 64 + thread] = fetch(block == 2 && thread == 37 ? n : 0);)");
  kernel.run(1023, 4);
  EXPECT_THAT(kernel.report(1024, 4),
              ::testing::StartsWith("emu:sm_80: kernel planted, block 2, thread 37 reads 4 bytes "
                                    "outside its tensors, at offset 4096 of in (int32[1024], "
                                    "strides [1]), past its end\n"
                                    "  at planted:1\n"
                                    "    from planted:2"));
}

TEST_P(EmuSanitizer, RefusesGlobalAccessesOutsideTheRegions) {
  auto kernel = plant(R"(
    struct Triple { int a, b, c; };
    if (thread != 0) return;
    if (n == 1) out[0] = in[-n];
    if (n == 2) const_cast<int*>(in)[3] = 1;
    if (n == 3) *reinterpret_cast<Triple*>(out) = *reinterpret_cast<const Triple*>(in + 1022);
    if (n == 4) atomic_add(const_cast<int*>(in), 1);
    if (n == 5) store_aligned<4>(out + 1024, {});
    if (n == 6) out[0] = *reinterpret_cast<const int*>(in[0] + 8L);)");
  kernel.run(0);
  EXPECT_THAT(kernel.report(1), Mentions("offset -4 of in", "before its start", "planted:3"));
  EXPECT_THAT(kernel.report(2), Mentions("writes 4 bytes at offset 12 of in", "read-only", "planted:4"));
  EXPECT_EQ(kernel.in[3], 0);
  EXPECT_THAT(kernel.report(3), Mentions("past its end", "planted:5"));
  EXPECT_THAT(kernel.report(4), Mentions("adds atomically", "read-only", "planted:6"));
  EXPECT_THAT(kernel.report(5), Mentions("writes 4 bytes outside", "offset 4096 of out", "planted:7"));
  EXPECT_THAT(kernel.report(6), Mentions("null pointer", "planted:8"));
}

TEST_P(EmuSanitizer, RefusesGapsBetweenRowsThatAreGibibytesApart) {
  constexpr int64_t kStride = int64_t{3} << 30;
  constexpr size_t kBytes = 3 * kStride * sizeof(int32_t);
  void* mapping = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(mapping, MAP_FAILED);
  const Tensor rows{mapping, DType::int32, 2, {3, 64}, {kStride, 1}};
  auto kernel = plant("out[block * (3LL << 30) + thread + n] = block + 1;");

  kernel.run_within({{"rows", rows, true}}, {nullptr, mapping, 0}, 3);
  EXPECT_EQ(rows.as<int32_t>()[2 * kStride + 63], 3);
  EXPECT_THAT(error_of([&] { kernel.run_within({{"rows", rows, true}}, {nullptr, mapping, 1}, 2); }),
              Mentions("thread 63", "in a gap between its rows"));
  munmap(mapping, kBytes);
}

TEST_P(EmuSanitizer, RefusesAccessesOutsideSharedMemory) {
  auto kernel = plant("if (thread == 5) shared[n] = 1;");
  kernel.run(255);
  EXPECT_THAT(kernel.report(256), Mentions("thread 5 writes 4 bytes at offset 1024 of shared memory, outside the "
                                           "block's 1024 bytes",
                                           "planted:1"));
  EXPECT_THAT(kernel.report(-1), Mentions("offset -4 of shared memory, outside"));
  EXPECT_THAT(kernel.report(1 << 20), Mentions("of shared memory, outside"));
}

TEST_P(EmuSanitizer, RefusesMisalignedAccesses) {
  auto kernel = plant(R"(
    if (n == 1) store_aligned<16>(out + 4 * thread, load_aligned<16>(in + 2));
    if (n == 2) store_aligned<8>(shared + 1, {});
    if (n == 3) out[thread] = *reinterpret_cast<const int*>(reinterpret_cast<const char*>(in) + n);
    if (n == 4) cp_async<16>(shared + 4 * thread, in + 1, 16);
    if (n == 5) cp_async<8>(shared + 1, in, 8);
    if (n == 6) ldmatrix_x4<false>(shared + 2);)");
  for (int n = 1; n <= 6; ++n) {
    EXPECT_THAT(kernel.report(n), Mentions("misaligned", "planted:" + std::to_string(n)));
  }
}

// The order in which the emulator happens to run the threads gives the right values in all three.
TEST_P(EmuSanitizer, FindsSharedRacesInAnyOrder) {
  auto kernel = plant(R"(
    shared[thread] = thread;
    if (n != 1) block_barrier();
    out[thread] = shared[thread / 2];
    if (n != 2) block_barrier();
    if (thread == 63) shared[3] = 0;
    if (n == 3 && thread == 1) store_aligned<1>(reinterpret_cast<char*>(shared) + 14, {});)");
  kernel.run(0);
  EXPECT_EQ(kernel.out[63], 31);
  EXPECT_THAT(kernel.report(1), Mentions("thread 1 reads 4 bytes at offset 0 of shared memory: a race with a write by "
                                         "thread 0",
                                         "\n  at planted:3", "the other is at planted:1"));
  EXPECT_THAT(kernel.report(2), Mentions("a race with a"));
  EXPECT_THAT(kernel.report(3), Mentions("writes", "a race with a write by thread", "planted:5", "planted:6"));
}

TEST_P(EmuSanitizer, RemembersEveryReaderAndNotOnlyTheLast) {
  auto kernel = plant(R"(
    if (thread == 0) shared[0] = 1;
    block_barrier();
    if (thread < 2) out[thread] = shared[0];
    if (thread == 1) store_aligned<4>(shared, {});)");
  EXPECT_THAT(kernel.report(), Mentions("thread 1 writes", "a race with a read by other threads", "planted:3"));
}

TEST_P(EmuSanitizer, TakesNoShuffleForABarrier) {
  auto kernel = plant(R"(
    shared[thread] = thread;
    out[thread] = shared[shuffle_xor(static_cast<uint32>(thread), 1)];)");
  EXPECT_THAT(kernel.report(), Mentions("a race with a write"));
}

TEST_P(EmuSanitizer, TellsNeighbouringBytesApart) {
  auto kernel = plant(R"(
    reinterpret_cast<uint8*>(shared)[thread] = thread;
    block_barrier();
    out[thread] = shared[1];)");
  kernel.run();
  EXPECT_EQ(kernel.out[0], 0x07060504);
}

TEST_P(EmuSanitizer, LetsAtomicsRaceOnlyWithEachOther) {
  auto kernel = plant(R"(
    if (thread == 0) shared[0] = 0;
    if (n != 1) block_barrier();
    atomic_add(shared, thread);
    if (n != 2) block_barrier();
    if (thread == 0) atomic_add(out, shared[0]);
    if (n == 3 && thread == 0 && block == 0) out[1] = load_aligned<4>(out).word[0];)");
  kernel.run(0, 5);
  EXPECT_EQ(kernel.out[0], 5 * 63 * 32);
  EXPECT_THAT(kernel.report(1), Mentions("adds atomically", "a race with a write by thread 0"));
  EXPECT_THAT(kernel.report(2), Mentions("a race with a write by an atomic"));
  EXPECT_THAT(kernel.report(3, 2), Mentions("of out", "a race with", "blocks run in any order"));
}

TEST_P(EmuSanitizer, FindsUninitialisedSharedReads) {
  auto kernel = plant(R"(
    if (thread < n || block != 0) shared[thread] = 1;
    block_barrier();
    shared[thread] += 1;)");
  kernel.run(64, 9);
  // Earlier blocks and launches have written these bytes.
  EXPECT_THAT(kernel.report(63, 9), Mentions("block 0, thread 63 reads 4 bytes at offset 252 of shared memory, which "
                                             "is uninitialised",
                                             "planted:3"));
}

TEST_P(EmuSanitizer, FindsUsesOfACopyBeforeItsWait) {
  auto kernel = plant(R"(
    cp_async<4>(shared + thread, in + thread, 4);
    cp_async_commit();
    cp_async<4>(shared + 64 + thread, in + 64 + thread, 4);
    if (n != 1) cp_async_commit();
    if (n == 2) shared[thread] = 0;
    if (n != 3 || thread != 9) cp_async_wait<1>();
    if (n != 4) block_barrier();
    out[thread] = shared[n == 5 ? 64 + thread : thread / 2];)");
  std::iota(kernel.in.begin(), kernel.in.end(), 100);
  for (const int n : {1, 3, 5})
    EXPECT_THAT(kernel.report(n), Mentions("reads", "waited for its cp_async", "planted:8"));
  EXPECT_THAT(kernel.report(2), Mentions("writes", "before thread 0 has waited", "the other is at planted:1"));
  // A wait covers only the thread that waits.
  EXPECT_THAT(kernel.report(4), Mentions("a race with a write by thread 0"));
  kernel.run(0);
  EXPECT_EQ(kernel.out[63], 131);
}

TEST_P(EmuSanitizer, FindsACopyThatMayLandOnWhatOthersStillRead) {
  auto kernel = plant(R"(
    store_aligned<16>(shared + 4 * thread, {});
    block_barrier();
    ldmatrix_x4<false>(shared + 4 * thread);
    if (n == 0) block_barrier();
    cp_async<16>(shared + 4 * thread, in, 16);)");
  kernel.run(0);
  EXPECT_THAT(kernel.report(1),
              Mentions("a race with a read by other threads", "at planted:5", "other is at planted:3"));
}

TEST_P(EmuSanitizer, RefusesCopiesWithWrongOperands) {
  auto kernel = plant(R"(
    if (n == 1) cp_async<4>(out, in, 4);
    if (n == 2) cp_async<4>(shared, shared + 1, 4);
    if (n == 3) cp_async<4>(shared, in, 5);
    if (n >= 4) cp_async<16>(shared + 4 * thread, in + 1024, n - 4);)");
  EXPECT_THAT(kernel.report(1), Mentions("not in shared memory"));
  EXPECT_THAT(kernel.report(2), Mentions("not in global memory"));
  EXPECT_THAT(kernel.report(3), Mentions("cp_async<4> to read 5 bytes"));
  kernel.run(4);
  EXPECT_THAT(kernel.report(5), Mentions("reads 1 byte outside its tensors"));
}

// A pipeline runs past a row's end with such copies, and the host may have mapped shared memory there.
TEST_P(EmuSanitizer, LetsACopyOfNoBytesPointAnywhere) {
  auto kernel = plant(R"(
    shared[thread] = 7;
    cp_async<4>(shared + thread, shared + 64 + thread, n);
    cp_async_commit();
    cp_async_wait<0>();
    out[thread] = shared[thread] + 1;)");
  kernel.run(0);
  EXPECT_EQ(kernel.out[63], 1);
  EXPECT_THAT(kernel.report(1), Mentions("not in global memory"));
}

TEST_P(EmuSanitizer, FindsDivergentCollectivesAndBarriers) {
  auto kernel = plant(R"(
    if (n == 1 && thread % 2 == 0) out[thread] = shuffle_xor(1U, 2);
    if (n == 1 && thread % 2 == 1) out[thread] = shuffle_xor(2U, 4) + 1;
    if (n == 2 && thread < 32) { block_barrier(); out[thread] = 1; }
    if (n == 2 && thread >= 32) block_barrier();
    if (n == 3) out[thread] = shuffle_xor(1U, 32);)");
  EXPECT_THAT(kernel.report(1), Mentions("thread 1 diverges", "at planted:2", "the other is at planted:1"));
  EXPECT_THAT(kernel.report(2), Mentions("thread 32 diverges: it is at block_barrier, but thread 0", "planted:4"));
  EXPECT_THAT(kernel.report(3), Mentions("a mask of 32, in a wave of 32"));
}

TEST_P(EmuSanitizer, TellsCallsOfOneHelperApartByTheirCallers) {
  auto kernel = plant(R"(
    if (thread < n) out[thread] = static_cast<int>(wave_sum(1.0F));
    if (thread >= n) out[thread] = static_cast<int>(wave_sum(2.0F)) + 1;)");
  kernel.run(32);
  EXPECT_THAT(kernel.out, ::testing::IsSupersetOf({32, 65}));
  EXPECT_THAT(kernel.report(16),
              Mentions("thread 16 diverges", "templates/common/wave.h", "from planted:1", "from planted:2"));
}

// A compiler may copy a call into both arms of a branch. The two here are on one line, so they look like such copies.
TEST_P(EmuSanitizer, TakesCopiesOfOneCallForTheSame) {
  auto kernel =
      plant("if (thread % 2) out[thread] = shuffle_xor(5U, 1); else shared[thread] = shuffle_xor(7U, 1) + 1;");
  kernel.run();
  EXPECT_EQ(kernel.out[1], 7);
}

TEST_P(EmuSanitizer, StillReportsWithNoAddr2line) {
  auto kernel = plant("out[thread] = in[n];");
  const ScopedVariable path("PATH", "/nonexistent");
  EXPECT_THAT(kernel.report(-1), Mentions("thread 0 reads", "at planted+0x", "addr2line is missing"));
}

TEST_P(EmuSanitizer, FindsDeadlocksAtCollectivesAndBarriers) {
  auto kernel = plant(R"(
    float acc[4] = {};
    if (n == 1 && thread == 40) return;
    if (n == 2 && thread != 33) mma_sync<bf16>(acc, {}, {});
    block_barrier();
    if (n == 3 && thread != 7) shuffle_xor(1U, 1);)");
  kernel.run(0);
  EXPECT_THAT(kernel.report(1),
              Mentions("deadlock: block_barrier needs the whole block, but thread 40 has ended", "planted:4"));
  EXPECT_THAT(kernel.report(2), Mentions("mma_sync<bf16> needs the whole wave, but thread 33 waits at block_barrier",
                                         "at planted:3", "the other is at planted:4"));
  EXPECT_THAT(kernel.report(3), Mentions("shuffle_xor needs the whole wave, but thread 7 has ended"));
  EXPECT_THAT(plant("shuffle_xor(1U, 1);", {"gfx942", 96}).report(), Mentions("96 threads leave this wave short"));
}

TEST_P(EmuSanitizer, FindsLoopsThatWaitForEver) {
  auto kernel = plant(R"(
    if (n == 0 && thread == 63) atomic_add(out, 1);
    if (n != 2) while (atomic_add(out + n, 0) == 0) {}
    if (n == 2) while (load_aligned<4>(in).word[0] == 0) {})");
  kernel.run(0);
  EXPECT_THAT(kernel.report(1), Mentions("deadlock: it polls a counter", "planted:2"));
  EXPECT_THAT(kernel.report(2), Mentions("deadlock or an endless loop", "planted:3"));
}

TEST_P(EmuSanitizer, AssumesNoOrderOfBlocks) {
  auto kernel = plant(R"(
    if (thread == 0) out[block] = 1;
    if (n == 1 && thread == 0 && block > 0) out[64 + block] = out[block - 1];
    if (n == 2 && thread == 0 && block < 5) out[64 + block] = out[block + 1];
    if (n == 3 && thread == 0) out[100] = block;
    if (n == 4) block_barrier();
    if (n >= 4 && thread == 1) out[64 + block] = out[block];)");
  for (const int n : {1, 2, 3}) {
    EXPECT_THAT(kernel.report(n, 6),
                ContainsRegex("a race with a (read|write) by thread 0 of block [0-5], and blocks"));
  }
  kernel.run(4, 6);
  EXPECT_THAT(kernel.report(5), Mentions("thread 1 reads", "a race with a write by thread 0, with no barrier between"));
}

TEST_P(EmuSanitizer, FindsUndefinedBehaviourInRegisters) {
  auto kernel = plant(R"(
    int values[4] = {1, 2, 3, 4};
    out[thread] = values[n];
    out[thread] /= static_cast<int>(n);)");
  kernel.run(2);
  EXPECT_EQ(kernel.out[0], 1);
  EXPECT_THAT(kernel.report(4), Mentions("indexes an array out of its bounds", "planted:2"));
  EXPECT_THAT(kernel.report(0), Mentions("divides an integer by zero", "planted:3"));
}

TEST_P(EmuSanitizer, AllowsLocalsAndConstantsThroughPointers) {
  auto kernel = plant(R"(
    static constexpr int kTable[64] = {7, 8, 9};
    int copy[200] = {};
    __builtin_memcpy(copy, kTable, sizeof kTable);
    const int* choice = n == 0 ? kTable : n == 1 ? copy : in;
    out[thread] = choice[thread];)");
  for (const int n : {0, 1}) {
    kernel.out[2] = 0;
    kernel.run(n);
    EXPECT_EQ(kernel.out[2], 9);
  }
}

}  // namespace
}  // namespace tilewright::test
