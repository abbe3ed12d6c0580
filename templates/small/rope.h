#pragma once

#include "templates/common/numeric.h"
#include "templates/common/report.h"
#include "templates/common/wave.h"
#include "templates/small/rms.h"
#include "templates/small/rope_args.h"
#include "templates/small/run.h"

namespace tw::rope {

template <class Given>
struct Spec : RowSpec<Given> {
  using Cached = typename Given::Cached;
  using Table = typename Given::Table;  // of cos_sin
  static constexpr bool kAdjacent = Given::kAdjacent;
  static constexpr bool kNorm = Given::kNorm;
  static constexpr bool kZeroCentered = Given::kZeroCentered;  // the norm scales by 1 + its weights
  static constexpr bool kNormV = Given::kNormV;
  static constexpr bool kCaches = Given::kCaches;  // or else there is only q
  static_assert(kNorm || (!kZeroCentered && !kNormV));
  static_assert(kSame<Cached, typename Given::T> || kIsFp8<Cached>);
  static_assert(kWaveSize % kMaxLanes == 0);
};

// A group of lanes takes a row (see rope_args.h) from memory to the cache in registers, with no barrier. Each lane has
// a unit of two runs. A head's first units hold kRunLength pairs each, and the others what does not rotate:
//
//   halves:    [a0 a1 .. a7] ... [b0 b1 .. b7]      rotary_dim / 2 apart
//   adjacent:  [a0 b0 .. a3 b3]  [a4 b4 .. a7 b7]
//
// A head with more units than lanes takes several rounds, and a norm reads those after the first twice.
template <class Given>
struct Kernel {
  using Args = rope::Args;
  using S = Spec<Given>;
  using T = typename S::T;
  using Cached = typename S::Cached;
  using Table = typename S::Table;
  static constexpr int kAlign = S::kAlign;
  static constexpr int kCacheAlign = kAlign * sizeof(Cached) / sizeof(T);

  // Flags skip the steps, since a pointer that may be null gets generic accesses.
  struct Row {
    T* values;
    const T* weights;
    const Table* cos_sin;
    Cached* cached;
    float cache_scale, weight_offset;
    int length, rotary_dim;
    bool normalizes, has_weights, rotates, is_cached;

    TW_DEVICE int rotary_units() const { return units_of(rotary_dim); }
    TW_DEVICE int units() const { return rotary_units() + units_of(length - rotary_dim); }
  };

  struct Unit {
    int columns[2], counts[2];
    PackedRun<T> values[2], weights[2];
    Run<Table> cosines, sines;
    bool rotates;
  };

  static TW_DEVICE void run(const Args& args) {
    const int rows_per_token = args.rows_per_token();
    const int lanes = args.lanes();
    const int64 rows = int64{args.tokens} * rows_per_token;
    const int lane = thread_index() & (lanes - 1);
    for_block_items(ceil_div<int64>(rows * lanes, kBlockThreads), [&](int64 item) {
      const int64 index = (item * kBlockThreads + thread_index()) >> args.lane_bits;
      // Lanes past the end stay, with an empty row, since the whole wave must shuffle.
      const int64 valid = min(index, rows - 1);
      const int64 token = valid / rows_per_token;
      Row row = row_of(args, token, static_cast<int>(valid - token * rows_per_token));
      if (index >= rows) row.length = row.rotary_dim = 0;

      const Unit first = load(row, lane);
      float factor = 1;
      if constexpr (S::kNorm) {
        float squares = squares_of(first);
        for (int unit = lane + lanes; unit < row.units(); unit += lanes) squares += squares_of(load(row, unit));
        factor = rsqrt_fast(sum_over(lanes, squares) / (S::kNormV ? max(row.length, 1) : args.head_dim) + args.epsilon);
      }
      finish(row, first, factor);
      for (int unit = lane + lanes; unit < row.units(); unit += lanes) finish(row, load(row, unit), factor);
      if (index == token * rows_per_token && lane == 0) report_bad_indices(args, token);
    });
  }

  static TW_DEVICE int slot_of(const Args& args, int64 token) { return S::kCaches ? args.slots[token] : kPaddingIndex; }

  static TW_DEVICE void report_bad_indices(const Args& args, int64 token) {
    if (args.rotary_dim > 0 && !args.has_position(args.positions[token])) report(args.bad_indices, BadIndex::position);
    const int slot = slot_of(args, token);
    if (slot != kPaddingIndex && !args.has_slot(slot)) report(args.bad_indices, BadIndex::cache_slot);
  }

  // A token's rows are the heads of q, those of k, and then the pieces of v.
  static TW_DEVICE Row row_of(const Args& args, int64 token, int index) {
    const int slot = slot_of(args, token);
    const int position = args.rotary_dim > 0 ? args.positions[token] : 0;
    const bool rotates = args.rotary_dim > 0 && args.has_position(position);
    const bool is_cached = args.has_slot(slot);
    const int page = is_cached ? slot / args.page : 0;
    const int place = is_cached ? slot % args.page : 0;
    const int k_head = max(index - args.heads, 0);
    Row row{.values = args.k.at<T>(token, k_head),
            .weights = static_cast<const T*>(args.k_norm),
            .cos_sin = args.cos_sin.at<Table>(rotates ? position : 0),
            .cached = args.k_cache.at<Cached>(page, place, k_head),
            .cache_scale = S::kCaches && kIsFp8<Cached> ? *args.k_scale : 1,
            .weight_offset = S::kZeroCentered ? 1.0F : 0.0F,
            .length = args.head_dim,
            .rotary_dim = args.rotary_dim,
            .normalizes = S::kNorm,
            .has_weights = S::kNorm,
            .rotates = rotates,
            .is_cached = is_cached};
    if (!S::kCaches || index < args.heads) {
      row.values = args.q.at<T>(token, index);
      row.weights = static_cast<const T*>(args.q_norm);
      row.is_cached = false;
      if constexpr (!S::kNorm) row.length = args.rotary_dim;
    } else if (const int piece = k_head - args.kv_heads; piece >= 0) {
      const int head = piece / args.rows_per_v_head;
      const int column = piece % args.rows_per_v_head * args.lanes() * kUnitValues;
      row.values = args.v.at<T>(token, head) + column;
      row.cached = args.v_cache.at<Cached>(page, place, head) + column;
      if constexpr (kIsFp8<Cached>) row.cache_scale = *args.v_scale;
      row.length = S::kNormV ? args.v_dim : min(args.v_dim - column, args.lanes() * kUnitValues);
      row.rotary_dim = 0;
      row.normalizes = S::kNormV;
      row.has_weights = false;
      row.weight_offset = 1;
    }
    return row;
  }

  // Starts all of a unit's loads together. One past the row's end is empty.
  static TW_DEVICE Unit load(const Row& row, int index) {
    const bool is_rotary = index < row.rotary_units();
    const int pairs = row.rotary_dim / 2;
    const int first_pair = index * kRunLength;
    Unit unit;
    unit.rotates = is_rotary && row.rotates;
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      int end;
      if (!is_rotary) {
        // Halves again, so that adjacent lanes have adjacent runs.
        const int run = index - row.rotary_units() + i * units_of(row.length - row.rotary_dim);
        unit.columns[i] = row.rotary_dim + run * kRunLength;
        end = index < row.units() ? row.length : 0;
      } else if constexpr (S::kAdjacent) {
        unit.columns[i] = 2 * first_pair + i * kRunLength;
        end = row.rotary_dim;
      } else {
        unit.columns[i] = first_pair + i * pairs;
        end = (i + 1) * pairs;
      }
      unit.counts[i] = end - unit.columns[i];
      unit.values[i] = PackedRun<T>::template load<kAlign>(row.values + unit.columns[i], unit.counts[i]);
      if constexpr (S::kNorm) {
        const int count = row.has_weights ? unit.counts[i] : 0;
        unit.weights[i] = PackedRun<T>::template load<kAlign>(row.weights + unit.columns[i], count);
      }
    }
    const int angles = unit.rotates ? pairs - first_pair : 0;
    unit.cosines = load_run<kAlign>(row.cos_sin + first_pair, angles);
    unit.sines = load_run<kAlign>(row.cos_sin + pairs + first_pair, angles);
    return unit;
  }

  static TW_DEVICE float squares_of(const Unit& unit) {
    return add_squares(add_squares(0, unit.values[0].floats()), unit.values[1].floats());
  }

  static TW_DEVICE float sum_over(int lanes, float value) {
    TW_UNROLL
    for (int mask = 1; mask < kMaxLanes; mask *= 2) {
      if (mask < lanes) value += shuffle_xor(value, mask);
    }
    return value;
  }

  // The arithmetic has no branches. After one, AMD's compiler would make each store wait for the one before it.
  static TW_DEVICE void finish(const Row& row, Unit unit, float factor) {
    Run<float> runs[2];
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      runs[i] = unit.values[i].floats();
      if constexpr (S::kNorm) runs[i] = normalized(runs[i], factor, scales_of(row, unit.weights[i]));
    }
    rotate(runs, unit);
    const bool changes = row.normalizes || unit.rotates;
    TW_UNROLL
    for (int i = 0; i < 2; ++i) unit.values[i].replace_if(changes, PackedRun<T>::rounding(runs[i]));
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      store_run<kAlign>(row.values + unit.columns[i], unit.values[i].unpacked(), changes ? unit.counts[i] : 0);
    }
    if (!row.is_cached) return;
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Run<Cached> run = as_cached(unit.values[i].unpacked(), row.cache_scale);
      store_run<kCacheAlign>(row.cached + unit.columns[i], run, unit.counts[i]);
    }
  }

  // Weights that a row lacks were loaded as zeros.
  static TW_DEVICE Run<float> scales_of(const Row& row, const PackedRun<T>& weights) {
    Run<float> scales = weights.floats();
    if constexpr (S::kZeroCentered || S::kNormV) {
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) scales[i] += row.weight_offset;
    }
    return scales;
  }

  static TW_DEVICE void rotate(Run<float> (&runs)[2], const Unit& unit) {
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) {
      float& a = S::kAdjacent ? runs[2 * i / kRunLength][2 * i % kRunLength] : runs[0][i];
      float& b = S::kAdjacent ? runs[2 * i / kRunLength][2 * i % kRunLength + 1] : runs[1][i];
      const float cosine = to_float(unit.cosines[i]), sine = to_float(unit.sines[i]);
      const float new_a = a * cosine - b * sine;
      const float new_b = b * cosine + a * sine;
      // Without a norm, a unit that does not rotate keeps its loaded bits anyway.
      a = !S::kNorm || unit.rotates ? new_a : a;
      b = !S::kNorm || unit.rotates ? new_b : b;
    }
  }

  static TW_DEVICE Run<Cached> as_cached(const Run<T>& run, float scale) {
    if constexpr (kIsFp8<Cached>) {
      Run<float> values = upcast(run);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) values[i] /= scale;
      return rounded<Cached>(values);
    } else {
      return run;
    }
  }
};

}  // namespace tw::rope
