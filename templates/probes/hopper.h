#pragma once

#include "templates/probes/probe.h"

// Probes of the primitives of sm_90a.
namespace tw {

// A trap spoils the device for the probes that follow, so it is reached only in place of a hang.
TW_DEVICE void probe_wait(uint64* barrier, int parity) {
  constexpr uint32 kLimitNs = 2'000'000'000;
  const uint32 start = clock_ns();
  while (!mbarrier_try_wait(barrier, parity)) {
    if (clock_ns() - start > kLimitNs) trap();
  }
}

// Ready for every block of the cluster to use.
TW_DEVICE uint64* probe_mbarriers(int count, int arrivals) {
  auto* barriers = reinterpret_cast<uint64*>(shared_memory() + kHopperProbeTileBytes);
  if (thread_index() == 0) {
    for (int i = 0; i < count; ++i) mbarrier_init(barriers + i, arrivals);
    fence_mbarrier_init();
  }
  kClusterBlocks > 1 ? cluster_barrier() : block_barrier();
  return barriers;
}

TW_DEVICE uint32& probe_word(int thread) { return *reinterpret_cast<uint32*>(probe_scratch(thread)); }

template <class Spec>
struct WaveProbe : Probe<Spec, WaveProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    out[0] = shuffle(in[0], static_cast<int>(in[1] % kWaveSize));
    probe_word(thread_index()) = in[0];
    wave_barrier();
    out[1] = probe_word(thread_index() ^ (kWaveSize - 1));
  }
};

template <class Spec>
struct ShuffleInRunsProbe : Probe<Spec, ShuffleInRunsProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    out[0] = shuffle<8>(in[0], static_cast<int>(in[1] % 8));
  }
};

// Whether the clock moves on.
template <class Spec>
struct ClockProbe : Probe<Spec, ClockProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    constexpr int kMaxTries = 1 << 22;
    const uint32 start = clock_ns();
    int tries = 0;
    while (tries < kMaxTries && clock_ns() - start < 5000) ++tries;
    out[0] = tries < kMaxTries ? in[0] : 0;
  }
};

// Three warpgroups share out their registers as the kernels do, and keep what was in them.
template <class Spec>
struct RegistersProbe : Probe<Spec, RegistersProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    const uint32 value = in[0];
    if (thread_index() < kProbeThreads) {
      shrink_registers<40>();
      out[0] = value;
    } else {
      grow_registers<232>();
      out[0] = ~value;
    }
  }
};

// Passes words round the block for three phases. In a cluster, each thread also frees its counterpart's stage.
template <class Spec>
struct MbarrierProbe : Probe<Spec, MbarrierProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    uint64* full = probe_mbarriers(2, kBlockThreads * kClusterBlocks);
    uint64* free = full + 1;
    for (int lap = 0; lap < Spec::kOutputs; ++lap) {
      probe_wait(free, (lap + 1) % 2);
      probe_word(thread_index()) = in[lap] + cluster_rank();
      mbarrier_arrive(full);
      if constexpr (kClusterBlocks > 1) mbarrier_arrive_in(full, cluster_rank() ^ 1);
      probe_wait(full, lap % 2);
      out[lap] = probe_word(thread_index() + 33 * (lap + 1));
      // Each thread takes one of the two turns.
      for (int turn = 0; turn < 2; ++turn) {
        const bool wanted = thread_index() % 2 == turn;
        mbarrier_arrive_if(wanted, free);
        if constexpr (kClusterBlocks > 1) mbarrier_arrive_in_if(wanted, free, cluster_rank() ^ 1);
      }
    }
    if constexpr (kClusterBlocks > 1) cluster_barrier();
  }
};

// Tests both parities before the first phase has ended, and after. It also prefetches its inputs, to no effect.
template <class Spec>
struct MbarrierTestProbe : Probe<Spec, MbarrierTestProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    uint64* barrier = probe_mbarriers(1, kBlockThreads);
    prefetch_bytes(in, 16);
    for (int parity = 0; parity < 2; ++parity) out[parity] = mbarrier_test_wait(barrier, parity) ? in[parity] : 0;
    mbarrier_arrive(barrier);
    probe_wait(barrier, 0);
    for (int parity = 0; parity < 2; ++parity) out[2 + parity] = mbarrier_test_wait(barrier, parity) ? in[parity] : 0;
  }
};

// Each thread copies a word, which another reads once the phase has ended.
template <class Spec>
struct CopyArrivalProbe : Probe<Spec, CopyArrivalProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    uint64* barrier = probe_mbarriers(1, kBlockThreads);
    cp_async<4>(probe_scratch(thread_index()), in, 4);
    mbarrier_arrive_after_copies(barrier);
    probe_wait(barrier, 0);
    out[0] = probe_word(thread_index() + 33);
  }
};

// Copies two boxes that overhang the tensor, and gives shared memory as it lies. In a cluster, each block copies one of
// them for both. They land three rows into the swizzle's pattern, which goes by the address.
template <class Spec>
struct TmaProbe {
  using Args = TmaProbeArgs;

  static TW_DEVICE void run(const Args& args) {
    constexpr int kBoxBytes = Spec::kRowBytes * kTmaProbeRows;
    constexpr int kFirst = 64 - Spec::kRowBytes / 2;
    char* tile = shared_memory() + 3 * 128;
    uint64* barrier = probe_mbarriers(1, 1);
    if (thread_index() == 0) {
      prefetch_map(args.map);
      prefetch_box(args.map, kFirst, -1, 0, 0);
      mbarrier_arrive_expecting(barrier, 2 * kBoxBytes);
      if constexpr (kClusterBlocks > 1) {
        const int box = cluster_rank();
        tma_multicast(tile + box * kBoxBytes, args.map, barrier, kFirst, -1, 2 * box, box, 3);
      } else {
        for (int box = 0; box < 2; ++box) tma_load(tile + box * kBoxBytes, args.map, barrier, kFirst, -1, 2 * box, box);
      }
    }
    probe_wait(barrier, 0);
    uint32* out = args.words.outputs + block_index() * kBlockThreads * Spec::kOutputs;
    for (int i = thread_index(); i < 2 * kBoxBytes / 4; i += kBlockThreads) out[i] = reinterpret_cast<uint32*>(tile)[i];
    if constexpr (kClusterBlocks > 1) cluster_barrier();
  }
};

// Stores its inputs, as they lie in shared memory, in two boxes that overhang the tensor's far ends.
template <class Spec>
struct TmaStoreProbe {
  using Args = TmaProbeArgs;
  static constexpr bool kCallsPdlWait = true;

  static TW_DEVICE void run(const Args& args) {
    constexpr int kBoxBytes = Spec::kRowBytes * kTmaProbeRows;
    pdl_wait();
    for (int i = thread_index(); i < 2 * kBoxBytes / 4; i += kBlockThreads) {
      reinterpret_cast<uint32*>(shared_memory())[i] = args.words.inputs[i];
    }
    fence_proxy_async();
    block_barrier();
    if (thread_index() != 0) return;
    for (int box = 0; box < 2; ++box) {
      tma_store(shared_memory() + box * kBoxBytes, args.map, 64 - Spec::kRowBytes / 2, 1, 2 * box, box);
      tma_store_commit();
    }
    tma_store_wait<0>();
  }
};

// Two steps along K. A thread's inputs are four accumulators, its share of the bytes of B, and its share of those of A.
template <class Spec>
struct WgmmaProbe : Probe<Spec, WgmmaProbe<Spec>> {
  static constexpr int kSwizzle = Spec::kSwizzleBytes;
  static constexpr int kTileBytes = kWgmmaProbeWords * 4 * kProbeThreads;

  static TW_DEVICE uint64 descriptor(const char* tile, bool is_mn_major, int step) {
    constexpr uint64 kMode = kSwizzle == 128 ? 1 : kSwizzle == 64 ? 2 : kSwizzle == 32 ? 3 : 0;
    constexpr uint64 kStride = kSwizzle == 0 ? 256 : 8 * kSwizzle;
    const uint64 leading = kSwizzle == 0 ? 128 : is_mn_major ? 16 * kSwizzle : 16;
    const int step_bytes = is_mn_major ? kTileBytes / 2 : kSwizzle >= 64 ? 32 : 64 * 32;
    const uint64 start = (shared_address(tile) & 0x3ffff) + step * step_bytes;
    return kMode << 62 | kStride / 16 << 32 | leading / 16 << 16 | start / 16;
  }

  static TW_DEVICE void fill(char* tile, const uint32* words) {
    TW_UNROLL
    for (int i = 0; i < kWgmmaProbeWords; i += 4) {
      store_aligned<16>(tile + (thread_index() * kWgmmaProbeWords + i) * 4, load_aligned<16>(words + i));
    }
  }

  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    using T = typename Spec::Element;
    char* b = shared_memory();
    char* a = b + kTileBytes;
    const uint32* words_of_a = in + 4 + kWgmmaProbeWords;
    fill(b, in + 4);
    fill(a, words_of_a);
    fence_proxy_async();
    block_barrier();

    Words<16> registers[2] = {load_aligned<16>(words_of_a), load_aligned<16>(words_of_a + 4)};
    float acc[Spec::kOutputs];
    TW_UNROLL
    for (int i = 0; i < Spec::kOutputs; ++i) acc[i] = float_from_bits(in[i % 4]);
    pin_registers(registers[0]);
    pin_registers(registers[1]);
    pin_registers(acc);
    wgmma_fence();
    TW_UNROLL
    for (int step = 0; step < 2; ++step) {
      if constexpr (Spec::kFromRegisters) {
        wgmma_from_registers<T, Spec::kTransposeB>(acc, registers[step], descriptor(b, Spec::kTransposeB, step),
                                                   step != 0);
      } else {
        wgmma<T>(acc, descriptor(a, false, step), descriptor(b, false, step), true);
      }
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(acc);
    TW_UNROLL
    for (int i = 0; i < Spec::kOutputs; ++i) out[i] = bits_of(acc[i]);
  }
};

}  // namespace tw
