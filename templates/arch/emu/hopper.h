#pragma once

#include "templates/common/tensor_map.h"

// The twins of cuda_hopper.h and cuda_wgmma.h, which say what each means.

#define TW_HOOK(name) emu::hopper_hook<&emu::HopperHooks::name>()

namespace tw {
namespace emu {

template <class T>
constexpr WgmmaType kWgmmaType = kSame<T, bf16>   ? WgmmaType::bf16
                                 : kSame<T, fp16> ? WgmmaType::fp16
                                                  : WgmmaType::e4m3fn;

TW_DEVICE Quad corner(uint32 x, uint32 y, uint32 z, uint32 w) { return Quad{x, y, z, w}; }

}  // namespace emu

template <int Lanes = kWaveSize>
TW_DEVICE uint32 shuffle(uint32 value, int source) {
  return TW_HOOK(shuffle)(value, thread_index() % kWaveSize / Lanes * Lanes + source);
}
TW_DEVICE void wave_barrier() { TW_HOOK(wave_barrier)(); }
TW_DEVICE uint32 clock_ns() { return TW_HOOK(clock_ns)(); }
TW_DEVICE void trap() { TW_HOOK(trap)(); }

template <int Count>
TW_DEVICE void shrink_registers() {
  TW_HOOK(set_registers)(Count, false);
}
template <int Count>
TW_DEVICE void grow_registers() {
  TW_HOOK(set_registers)(Count, true);
}

TW_DEVICE int cluster_rank() { return block_index() % kClusterBlocks; }
TW_DEVICE void cluster_barrier() { TW_HOOK(cluster_barrier)(); }
TW_DEVICE void fence_proxy_async() { TW_HOOK(fence_proxy_async)(); }

TW_DEVICE void mbarrier_init(uint64* barrier, int arrivals) { TW_HOOK(mbarrier_init)(barrier, arrivals); }
TW_DEVICE void fence_mbarrier_init() { TW_HOOK(fence_mbarrier_init)(); }
TW_DEVICE void mbarrier_arrive(uint64* barrier) { TW_HOOK(mbarrier_arrive)(barrier, cluster_rank(), 0); }
TW_DEVICE void mbarrier_arrive_expecting(uint64* barrier, int bytes) {
  TW_HOOK(mbarrier_arrive)(barrier, cluster_rank(), bytes);
}
TW_DEVICE void mbarrier_arrive_in(uint64* barrier, int rank) { TW_HOOK(mbarrier_arrive)(barrier, rank, 0); }
TW_DEVICE void mbarrier_arrive_if(bool wanted, uint64* barrier) {
  if (wanted) mbarrier_arrive(barrier);
}
TW_DEVICE void mbarrier_arrive_in_if(bool wanted, uint64* barrier, int rank) {
  if (wanted) mbarrier_arrive_in(barrier, rank);
}
TW_DEVICE void mbarrier_arrive_after_copies(uint64* barrier) { TW_HOOK(mbarrier_arrive_after_copies)(barrier); }

// It waits for as long as that takes. If that is for ever, the library reports a deadlock.
TW_DEVICE bool mbarrier_try_wait(uint64* barrier, int parity) {
  TW_HOOK(mbarrier_wait)(barrier, parity);
  return true;
}

TW_DEVICE bool mbarrier_test_wait(uint64* barrier, int parity) { return TW_HOOK(mbarrier_test)(barrier, parity); }

TW_DEVICE void tma_multicast(void* shared_to, const TensorMap& map, uint64* barrier, int x, int y, int z, int w,
                             uint16 blocks) {
  TW_HOOK(tma_load)(shared_to, &map, barrier, emu::corner(x, y, z, w), blocks);
}

TW_DEVICE void tma_load(void* shared_to, const TensorMap& map, uint64* barrier, int x, int y, int z, int w) {
  tma_multicast(shared_to, map, barrier, x, y, z, w, 1 << cluster_rank());
}

TW_DEVICE void tma_store(const void* shared_from, const TensorMap& map, int x, int y, int z, int w) {
  TW_HOOK(tma_store)(shared_from, &map, emu::corner(x, y, z, w));
}
TW_DEVICE void tma_store_commit() { TW_HOOK(tma_store_commit)(); }

template <int Pending>
TW_DEVICE void tma_store_wait() {
  static_assert(Pending >= 0);
  TW_HOOK(tma_store_wait)(Pending);
}

TW_DEVICE void prefetch_map(const TensorMap& map) { TW_HOOK(prefetch)(&map); }
TW_DEVICE void prefetch_box(const TensorMap& map, int, int, int, int) { TW_HOOK(prefetch)(&map); }
TW_DEVICE void prefetch_bytes(const void* global_from, int bytes) { TW_HOOK(prefetch_bytes)(global_from, bytes); }

TW_DEVICE void wgmma_fence() { TW_HOOK(wgmma_fence)(); }
TW_DEVICE void wgmma_commit() { TW_HOOK(wgmma_commit)(); }

template <int Pending>
TW_DEVICE void wgmma_wait() {
  static_assert(Pending >= 0);
  TW_HOOK(wgmma_wait)(Pending);
}

template <int Count>
TW_DEVICE void pin_registers(float (&values)[Count]) {
  TW_HOOK(pin_registers)(values, sizeof values);
}
TW_DEVICE void pin_registers(Words<16>& words) { TW_HOOK(pin_registers)(&words, sizeof words); }

template <class T, int Count>
TW_DEVICE void wgmma(float (&d)[Count], uint64 a, uint64 b, bool accumulate) {
  static_assert(Count == 4 || (Count % 8 == 0 && Count <= 128));
  static_assert(kSame<T, bf16> || kSame<T, fp16> || kSame<T, e4m3fn>);
  TW_HOOK(wgmma)(emu::kWgmmaType<T>, d, Count, a, nullptr, b, false, accumulate);
}

template <class T, bool TransposeB, int Count>
TW_DEVICE void wgmma_from_registers(float (&d)[Count], const Words<16>& a, uint64 b, bool accumulate) {
  static_assert(Count == 4 || (Count % 8 == 0 && Count <= 128));
  static_assert(kSame<T, bf16> || kSame<T, fp16>);
  TW_HOOK(wgmma)(emu::kWgmmaType<T>, d, Count, 0, &a, b, TransposeB, accumulate);
}

}  // namespace tw

#undef TW_HOOK
