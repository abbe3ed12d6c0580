#pragma once

#include "templates/arch/cuda/wgmma.h"
#include "templates/common/tensor_map.h"

// The primitives of sm_90a, one instruction each. emu_hopper.h defines the same names with the same meaning.
namespace tw {

// The value of lane `source`, within this lane's run of `Lanes`. Every lane of the wave must reach it; it doesn't order
// memory.
template <int Lanes = kWaveSize>
TW_DEVICE uint32 shuffle(uint32 value, int source) {
  return __shfl_sync(0xffffffffU, value, source, Lanes);
}

// Every lane of the wave must reach it. It orders their accesses to memory.
TW_DEVICE void wave_barrier() { __syncwarp(); }

// Nanoseconds, which wrap round, in steps of up to a microsecond.
TW_DEVICE uint32 clock_ns() {
  uint32 now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

// Ends the launch with a device fault. PTX's `trap` gives the same instruction, but as a way out of the kernel it can
// make ptxas keep a warpgroup to the registers that it had before setmaxnreg, and spill.
TW_DEVICE void trap() { asm volatile("brkpt;"); }

// Sets how many registers each thread of the warpgroup has: a multiple of 8, from 24 to 256. The whole warpgroup must
// reach it. Growing waits until other warpgroups of the block have given up enough.
template <int Count>
TW_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
TW_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// The kClusterBlocks blocks of a cluster run at the same time, and have adjacent indices.
TW_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Every thread of the cluster must reach it, each wave as a whole.
TW_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

// Lets wgmma and TMA see this thread's earlier writes to shared memory, those of completed cp_async included.
TW_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An mbarrier is 8 aligned bytes of shared memory. A phase ends when it has had all of its `arrivals`, and all the
// bytes that they told it to expect.
TW_DEVICE void mbarrier_init(uint64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

// Goes between mbarrier_init and the barrier after which TMA, or another block, may use the mbarrier.
TW_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// What this thread did before is seen by those who then see the phase end.
TW_DEVICE void mbarrier_arrive(uint64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

TW_DEVICE void mbarrier_arrive_expecting(uint64* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// One arrival, which is made when all of this thread's earlier cp_async have completed.
TW_DEVICE void mbarrier_arrive_after_copies(uint64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Arrives at the same place in block `rank` of the cluster, which must not have ended. It says that this thread has
// finished reading, and passes on none of its writes to another block.
TW_DEVICE void mbarrier_arrive_in(uint64* barrier, int rank) {
  asm volatile(
      "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(shared_address(barrier)),
      "r"(rank)
      : "memory");
}

// mbarrier_arrive and mbarrier_arrive_in, if `wanted`. There is no branch, even in ptxas's first passes.
TW_DEVICE void mbarrier_arrive_if(bool wanted, uint64* barrier) {
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %1, 0;\n@wanted mbarrier.arrive.shared::cta.b64 _, [%0];\n}" ::"r"(
          shared_address(barrier)),
      "r"(static_cast<int>(wanted))
      : "memory");
}
TW_DEVICE void mbarrier_arrive_in_if(bool wanted, uint64* barrier, int rank) {
  asm volatile(
      "{\n.reg .pred wanted;\n.reg .b32 remote;\nsetp.ne.b32 wanted, %2, 0;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
      "@wanted mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(shared_address(barrier)),
      "r"(rank), "r"(static_cast<int>(wanted))
      : "memory");
}

// Waits a while for the end of the phase that has this parity, which must be the current one or the one before. The
// phase before the first counts as ended, with parity 1.
TW_DEVICE bool mbarrier_try_wait(uint64* barrier, int parity) {
  uint32 ended;
  asm volatile(
      "{\n.reg .pred ended;\nmbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\nselp.u32 %0, 1, 0, ended;\n}"
      : "=r"(ended)
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
  return ended != 0;
}

// Whether mbarrier_try_wait would succeed at once. It is only a hint: the wait must follow before any access.
TW_DEVICE bool mbarrier_test_wait(uint64* barrier, int parity) {
  uint32 ended;
  asm volatile(
      "{\n.reg .pred ended;\nmbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2;\nselp.u32 %0, 1, 0, ended;\n}"
      : "=r"(ended)
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
  return ended != 0;
}

// Starts to copy a box of a tensor of four dimensions, from element (x, y, z, w) on. All of the box's bytes count
// towards `barrier`, even those outside the tensor. `shared_to` is aligned to 128 bytes.
TW_DEVICE void tma_load(void* shared_to, const TensorMap& map, uint64* barrier, int x, int y, int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(shared_address(shared_to)),
      "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

// The same, to the same place and the same barrier in each block of the cluster whose bit is set in `blocks`.
TW_DEVICE void tma_multicast(void* shared_to, const TensorMap& map, uint64* barrier, int x, int y, int z, int w,
                             uint16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(shared_address(shared_to)),
      "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w), "h"(blocks)
      : "memory");
}

// Starts to copy a box the other way, leaving out what is outside the tensor.
TW_DEVICE void tma_store(const void* shared_from, const TensorMap& map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(
                   shared_address(shared_from)),
               "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}

TW_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all of this thread's groups but the last `Pending` have read their shared memory. What they write is
// there when the launch has ended.
template <int Pending>
TW_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Hints, which have no effect on results. The first fetches a map, and the second brings a box into the L2 cache.
TW_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
TW_DEVICE void prefetch_box(const TensorMap& map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(x), "r"(y), "r"(z),
               "r"(w)
               : "memory");
}
// The same for a run of global memory, whose start and size are multiples of 16.
TW_DEVICE void prefetch_bytes(const void* global_from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(global_from)), "r"(bytes)
               : "memory");
}

}  // namespace tw
