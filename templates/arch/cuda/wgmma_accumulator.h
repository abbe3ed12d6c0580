#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/common/memory.h"
#include "templates/common/wave.h"

namespace tw {

// Two T of one or two bytes, in the lowest bits.
template <class T>
TW_DEVICE uint32 rounded_pair(float low, float high) {
  if constexpr (kSame<T, e4m3fn>) {
    return convert_e4m3fn_pair(low, high);
  } else if constexpr (kIsFp8<T>) {
    const float values[] = {low, high};
    return pack<T, 2>(values).word[0];
  } else {
    return convert_pair<T>(low, high);
  }
}

// A thread's share of a warpgroup's 64 by `Columns` accumulator: two rows, and a pair from each run of eight columns.
//
//   rows     16 * wave + lane / 4, and 8 more
//   columns  8 * run + 2 * (lane % 4) + {0, 1}
template <int Columns>
struct WgmmaAccumulator {
  static constexpr int kRows = 2;
  static constexpr int kRun = 8;
  static constexpr int kRuns = Columns / kRun;
  static constexpr int kRowLanes = 4;

  float values[Columns / 2] = {};

  static TW_DEVICE int row(int i) {
    return wave_index() % kWarpgroupWaves * kWaveRows + lane_index() / kRowLanes + 8 * i;
  }
  static TW_DEVICE int column(int run) { return run * kRun + lane_index() % kRowLanes * 2; }
  TW_DEVICE float* pair(int i, int run) { return &values[4 * run + 2 * i]; }
  TW_DEVICE const float* pair(int i, int run) const { return &values[4 * run + 2 * i]; }

  // Over the lanes that share a row.
  static TW_DEVICE float row_max(float value) { return wave_max<1, kRowLanes>(value); }
  static TW_DEVICE float row_sum(float value) { return wave_sum<1, kRowLanes>(value); }

  // Calls `visit(value, column)` for each of this thread's values in row(i).
  template <class Visit>
  TW_DEVICE void for_each_in_row(int i, const Visit& visit) {
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      visit(pair(i, run)[0], column(run));
      visit(pair(i, run)[1], column(run) + 1);
    }
  }

  template <class T>
  TW_DEVICE uint32 rounded(int i, int run) const {
    return rounded_pair<T>(pair(i, run)[0], pair(i, run)[1]);
  }

  // Rounds 16 columns, from column 16 * index on, to the left operand of another wgmma.
  template <class T>
  TW_DEVICE Words<16> to_operand(int index) const {
    return {{rounded<T>(0, 2 * index), rounded<T>(1, 2 * index), rounded<T>(0, 2 * index + 1),
             rounded<T>(1, 2 * index + 1)}};
  }

  // Writes the first `length` columns of row(i), from `to` on. The whole wave takes part.
  template <class T>
  TW_DEVICE void store_row(int i, char* to, int length) const {
    // Pairs of narrow values would fill only a part of each sector of memory, so the lanes trade them for whole runs.
    constexpr int kTraded = kSizeOf<T> <= 2 ? kRuns / kRowLanes * kRowLanes : 0;
    if constexpr (kTraded > 0) store_traded<T, kTraded / kRowLanes>(i, to, length);
    TW_UNROLL
    for (int run = kTraded; run < kRuns; ++run) store_in_row<T, 2>(to, column(run), length, pair(i, run));
  }

 private:
  // Transposes four runs among a row's four lanes.
  template <class T>
    requires(kSizeOf<T> == 2)
  TW_DEVICE Words<16> traded_run(int i, int first) const {
    Words<16> run{{rounded<T>(i, first), rounded<T>(i, first + 1), rounded<T>(i, first + 2), rounded<T>(i, first + 3)}};
    trade(run.word[0], run.word[1], 1);
    trade(run.word[2], run.word[3], 1);
    trade(run.word[0], run.word[2], 2);
    trade(run.word[1], run.word[3], 2);
    return run;
  }

  template <class T>
    requires kIsFp8<T>
  TW_DEVICE Words<8> traded_run(int i, int first) const {
    uint32 low = low_halves(rounded<T>(i, first), rounded<T>(i, first + 1));
    uint32 high = low_halves(rounded<T>(i, first + 2), rounded<T>(i, first + 3));
    trade(low, high, 2);
    uint32 even = low_halves(low, high);
    uint32 odd = high_halves(low, high);
    trade(even, odd, 1);
    return {{low_halves(even, odd), high_halves(even, odd)}};
  }

  // The lower of two lanes gives its `high` for the other's `low`.
  static TW_DEVICE void trade(uint32& low, uint32& high, int lane_mask) {
    const bool upper = (lane_index() & lane_mask) != 0;
    const uint32 received = shuffle_xor(upper ? low : high, lane_mask);
    low = upper ? received : low;
    high = upper ? high : received;
  }

  // One branch for the whole row lets the shuffles overlap, and then the stores.
  template <class T, int Count>
  TW_DEVICE void store_traded(int i, char* to, int length) const {
    constexpr int kApart = kRowLanes * kRun;
    Words<kRun * kSizeOf<T>> runs[Count];
    TW_UNROLL
    for (int index = 0; index < Count; ++index) runs[index] = traded_run<T>(i, index * kRowLanes);
    const int own = lane_index() % kRowLanes * kRun;
    to += own * kSizeOf<T>;
    const int room = length - own;
    if (reinterpret_cast<uint64>(to) % sizeof runs[0] == 0 && min(length, Count * kApart) % kRun == 0) {
      TW_UNROLL
      for (int index = 0; index < Count; ++index) {
        if (index * kApart < room) store_aligned(to + index * kApart * kSizeOf<T>, runs[index]);
      }
      return;
    }
    TW_UNROLL
    for (int element = 0; element < Count * kRun; ++element) {
      const int place = element / kRun * kApart + element % kRun;
      const T value = element_of<T>(runs[element / kRun], element % kRun);
      if (place < room) store_aligned<kSizeOf<T>>(to + place * kSizeOf<T>, {{value.bits}});
    }
  }
};

template <int Columns, int Count>
TW_DEVICE void pin_accumulators(WgmmaAccumulator<Columns> (&accumulators)[Count]) {
  TW_UNROLL
  for (WgmmaAccumulator<Columns>& each : accumulators) pin_registers(each.values);
}

}  // namespace tw
