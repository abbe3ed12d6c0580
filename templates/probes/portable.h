#pragma once

#include "templates/common/arrivals.h"
#include "templates/probes/probe.h"

// Probes of the primitives that every target has.
namespace tw {

template <class Spec>
struct IndexProbe : Probe<Spec, IndexProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    out[0] = in[0] + wave_uniform(thread_index() / kWaveSize) * kWaveSize + thread_index() % kWaveSize;
    out[1] = in[0] + block_index();
  }
};

// Passes a word to a thread of another wave.
template <class Spec>
struct BarrierProbe : Probe<Spec, BarrierProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    *reinterpret_cast<uint32*>(probe_scratch(thread_index())) = in[0];
    block_barrier();
    out[0] = *reinterpret_cast<const uint32*>(probe_scratch(kBlockThreads - 1 - thread_index()));
  }
};

// Takes 1, 2, 4, 8 and 16 bytes from global memory to shared memory and back, each from and to an offset of its size.
template <class Spec>
struct AccessProbe : Probe<Spec, AccessProbe<Spec>> {
  template <int Bytes>
  static TW_DEVICE void move(void* to, const void* from) {
    store_aligned<Bytes>(static_cast<char*>(to) + Bytes, load_aligned<Bytes>(static_cast<const char*>(from) + Bytes));
  }

  static TW_DEVICE void move_all(void* to, const void* from) {
    move<1>(to, from);
    move<2>(to, from);
    move<4>(to, from);
    move<8>(to, from);
    move<16>(to, from);
  }

  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    move_all(probe_scratch(thread_index()), as_global(reinterpret_cast<const char*>(in)));
    block_barrier();
    move_all(out, probe_scratch(thread_index() + 1));
  }
};

// Takes 4, 8 and 16 bytes, each from and to an offset of its size. It also prefetches them, to no effect.
template <class Spec>
struct StreamingProbe : Probe<Spec, StreamingProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    prefetch_line(in + 1);
    store_aligned<4>(out + 1, load_streaming<4>(in + 1));
    store_aligned<8>(out + 2, load_streaming<8>(in + 2));
    store_aligned<16>(out + 4, load_streaming<16>(in + 4));
  }
};

// Conditions that hold in ever fewer lanes, and at last in none.
template <class Spec>
struct VoteProbe : Probe<Spec, VoteProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    TW_UNROLL
    for (int i = 0; i < Spec::kOutputs; ++i) out[i] = wave_any(in[0] < 0x80000000U >> i) ? in[0] : ~in[0];
  }
};

// Each bit of the mask alone, then all of them.
template <class Spec>
struct ShuffleProbe : Probe<Spec, ShuffleProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    TW_UNROLL
    for (int i = 0; i < Spec::kOutputs; ++i) out[i] = shuffle_xor(in[0], min(1 << i, kWaveSize - 1));
  }
};

// The outputs don't depend on the order of the additions: the total, and a mark for each ticket that was drawn.
template <class Spec>
struct AtomicProbe : Probe<Spec, AtomicProbe<Spec>> {
  static TW_DEVICE void apply(const uint32* in, uint32* out) {
    int* block_outputs = reinterpret_cast<int*>(out - thread_index() * Spec::kOutputs);
    int* tickets = reinterpret_cast<int*>(shared_memory());
    if (thread_index() == 0) *tickets = 0;
    block_barrier();
    const int ticket = atomic_add(tickets, 1) % kBlockThreads;
    atomic_add(block_outputs + ticket * Spec::kOutputs, 1);
    atomic_add(block_outputs + 1, static_cast<int>(in[0]) >> 8);
  }
};

// Each thread passes a word to the last block to arrive, which adds them up. The counter starts as rubbish.
template <class Spec>
struct ArrivalProbe {
  using Args = ProbeArgs;

  static TW_DEVICE void run(const Args& args) {
    const auto output = [&](int block) {
      return args.outputs + (block * kBlockThreads + thread_index()) * Spec::kOutputs;
    };
    const ArrivalCounters counters{reinterpret_cast<uint64*>(args.outputs + 2), uint64{0x7ff5} << 48};
    if (thread_index() == 0) {
      atomic_compare_swap(counters.words, 0, args.inputs[0] | 1U);
      claim_counter(counters, 0);
    }
    output(block_index())[0] = args.inputs[block_index() * kBlockThreads + thread_index()];
    if (!block_arrives_last(counters, 0, kArrivalProbeBlocks, reinterpret_cast<int*>(shared_memory()))) return;
    uint32 sum = 0;
    for (int block = 0; block < kArrivalProbeBlocks; ++block) sum += output(block)[0];
    output(0)[1] = sum;
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the name of a template takes no parentheses.
#define TW_SCALAR_PROBE(Name, result)                                                                    \
  template <class Spec>                                                                                  \
  struct Name : Probe<Spec, Name<Spec>> {                                                                \
    static TW_DEVICE void apply(const uint32* in, uint32* out) { out[0] = static_cast<uint32>(result); } \
  };
// NOLINTEND(bugprone-macro-parentheses)

TW_SCALAR_PROBE(Exp2Probe, bits_of(exp2_fast(float_from_bits(in[0]))))
TW_SCALAR_PROBE(Log2Probe, bits_of(log2_fast(float_from_bits(in[0]))))
TW_SCALAR_PROBE(RsqrtProbe, bits_of(rsqrt_fast(float_from_bits(in[0]))))
TW_SCALAR_PROBE(FmaProbe, bits_of(float_fma(float_from_bits(in[0]), float_from_bits(in[1]), float_from_bits(in[2]))))
TW_SCALAR_PROBE(MaxProbe, bits_of(float_max(float_from_bits(in[0]), float_from_bits(in[1]))))
TW_SCALAR_PROBE(MinProbe, bits_of(float_min(float_from_bits(in[0]), float_from_bits(in[1]))))
TW_SCALAR_PROBE(UpcastProbe, bits_of(fp16_to_float(static_cast<uint16>(in[0]))))
TW_SCALAR_PROBE(NarrowProbe, float_to_fp16(float_from_bits(in[0])))
TW_SCALAR_PROBE(PairProductProbe, multiply_fp16x2(in[0], in[1]))
TW_SCALAR_PROBE(PairFmaProbe, fma_pairs<typename Spec::Element>(in[0], in[1], in[2]))
TW_SCALAR_PROBE(SelectProbe, select_bits(in[0], broadcast_half(in[1], 0), broadcast_half(in[2], 1)))
TW_SCALAR_PROBE(PermuteProbe, permute_bytes<0x7250>(in[0], in[1]))

#undef TW_SCALAR_PROBE

}  // namespace tw
