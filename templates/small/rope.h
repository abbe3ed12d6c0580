#pragma once

#include "templates/common/numeric.h"
#include "templates/common/report.h"
#include "templates/small/rope_args.h"
#include "templates/small/run.h"

namespace tw::rope {

template <class Given>
struct Spec : RowSpec<Given> {
  using Cached = typename Given::Cached;
  static constexpr bool kAdjacent = Given::kAdjacent;
  static_assert(kSame<Cached, typename Given::T> || kIsFp8<Cached>);
};

// A block takes a token. A thread rotates kRunLength pairs of one head at a time, which lie in two runs:
//
//   halves:    [a0 a1 .. a7] ... [b0 b1 .. b7]      rotary_dim / 2 apart
//   adjacent:  [a0 b0 .. a3 b3]  [a4 b4 .. a7 b7]
template <class Given>
struct Kernel {
  using Args = rope::Args;
  using S = Spec<Given>;
  using T = typename S::T;
  using Cached = typename S::Cached;
  static constexpr int kAlign = S::kAlign;
  static constexpr int kCacheAlign = kAlign * sizeof(Cached) / sizeof(T);

  static TW_DEVICE void run(const Args& args) {
    for_block_items(args.tokens, [&](int64 token) {
      if (args.rotary_dim > 0 && args.has_position(args.positions[token])) {
        const float* cos_sin = args.cos_sin.at<float>(args.positions[token]);
        for_head_runs(args.heads + args.kv_heads, args.rotary_dim / 2, [&](int head, int pair, int count) {
          T* values = head < args.heads ? args.q.at<T>(token, head) : args.k.at<T>(token, head - args.heads);
          rotate(values, cos_sin, args.rotary_dim / 2, pair, count);
        });
      } else if (args.rotary_dim > 0 && thread_index() == 0) {
        report(args.bad_indices, BadIndex::position);
      }
      // The copy reads what other threads have rotated.
      block_barrier();
      const int slot = args.slots[token];
      if (!args.has_slot(slot)) {
        if (slot != kPaddingIndex && thread_index() == 0) report(args.bad_indices, BadIndex::cache_slot);
        return;
      }
      copy_to_cache(args, args.k, args.k_cache, args.k_scale, args.head_dim, token, slot);
      if (args.v_dim > 0) copy_to_cache(args, args.v, args.v_cache, args.v_scale, args.v_dim, token, slot);
    });
  }

  // Calls `visit(head, column, count)` for this thread's runs.
  template <class Visit>
  static TW_DEVICE void for_head_runs(int heads, int columns, const Visit& visit) {
    const int runs_per_head = ceil_div(columns, kRunLength);
    for (int run = thread_index(); run < heads * runs_per_head; run += kBlockThreads) {
      const int column = run % runs_per_head * kRunLength;
      visit(run / runs_per_head, column, columns - column);
    }
  }

  static TW_DEVICE void rotate(T* head, const float* cos_sin, int pairs, int first_pair, int count) {
    constexpr bool kAdjacent = S::kAdjacent;
    T* const low = head + (kAdjacent ? 2 * first_pair : first_pair);
    T* const high = low + (kAdjacent ? kRunLength : pairs);
    const int low_count = kAdjacent ? 2 * count : count;
    const int high_count = kAdjacent ? 2 * count - kRunLength : count;

    const Run<float> cosines = load_run<kAlign>(cos_sin + first_pair, count);
    const Run<float> sines = load_run<kAlign>(cos_sin + pairs + first_pair, count);
    Run<float> runs[2] = {load_floats<kAlign>(low, low_count), load_floats<kAlign>(high, high_count)};
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) {
      float& a = kAdjacent ? runs[2 * i / kRunLength][2 * i % kRunLength] : runs[0][i];
      float& b = kAdjacent ? runs[2 * i / kRunLength][2 * i % kRunLength + 1] : runs[1][i];
      const float new_a = a * cosines[i] - b * sines[i];
      b = b * cosines[i] + a * sines[i];
      a = new_a;
    }
    store_run<kAlign>(low, rounded<T>(runs[0]), low_count);
    store_run<kAlign>(high, rounded<T>(runs[1]), high_count);
  }

  static TW_DEVICE void copy_to_cache(const Args& args, const View& from, const View& cache, const float* scale,
                                      int dim, int64 token, int slot) {
    for_head_runs(args.kv_heads, dim, [&](int head, int column, int count) {
      const Run<T> run = load_run<kAlign>(from.at<T>(token, head) + column, count);
      Cached* to = cache.at<Cached>(slot / args.page, slot % args.page, head) + column;
      if constexpr (kIsFp8<Cached>) {
        Run<float> values = upcast(run);
        const float divisor = *scale;
        TW_UNROLL
        for (int i = 0; i < kRunLength; ++i) values[i] /= divisor;
        store_run<kCacheAlign>(to, rounded<Cached>(values), count);
      } else {
        store_run<kCacheAlign>(to, run, count);
      }
    });
  }
};

}  // namespace tw::rope
