#pragma once

#include "templates/common/report.h"
#include "templates/formats/block_fp8.h"
#include "templates/small/indexer_inputs_args.h"
#include "templates/small/run.h"

namespace tw::indexer_inputs {

template <class Given>
struct Spec {
  using T = typename Given::T;
  using Weight = typename Given::Weight;
  using Table = typename Given::Table;  // of cos_sin
  using Out = typename Given::Out;
  static constexpr int kHeadDim = Given::kHeadDim;
  static constexpr int kRotaryDim = Given::kRotaryDim;
  static constexpr bool kAdjacent = Given::kAdjacent;
  static_assert(kIsHalf<T> && kRotaryDim % 2 == 0 && kRotaryDim <= kHeadDim);
};

// The operands promise no alignment, but usually have it.
template <class T>
TW_DEVICE Run<float> load_values(const T* from, int count) {
  const bool is_vector = count >= kRunLength && reinterpret_cast<uint64>(from) % 16 == 0;
  return is_vector ? load_floats<16>(from, kRunLength) : load_floats<kSizeOf<T>>(from, count);
}

// A head of q, or k, in the registers of a few adjacent lanes. The whole wave makes the calls that reduce.
template <class S>
class Row {
  using T = typename S::T;
  static constexpr int kLanes = lanes_for(S::kHeadDim);
  static constexpr int kRuns = ceil_div(S::kHeadDim, int{kLanes} * kRunLength);
  static constexpr int kPairs = S::kRotaryDim / 2;

 public:
  TW_DEVICE Row(const Args& args, const T* from, bool is_key) : args_(args), from_(from), is_key_(is_key) {
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run) runs_[run] = load_own(from, run);
  }

  // It leaves a head of q as it is.
  TW_DEVICE void layer_norm() {
    if (!wave_any(is_key_)) return;
    float sum = 0, squares = 0;
    for_each_value([&](float value) { sum += value; });
    mean_ = wave_sum<1, kLanes>(sum) / S::kHeadDim;
    for_each_value([&](float value) { squares += (value - mean_) * (value - mean_); });
    inverse_deviation_ = rsqrt_fast(wave_sum<1, kLanes>(squares) / S::kHeadDim + args_.epsilon);
    if (!is_key_) return;
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run)
      normalize(runs_[run], load_own(args_.k_norm, run), load_own(args_.k_bias, run));
  }

  TW_DEVICE void rotate(const typename S::Table* angles) {
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int first = first_column(run);
      if (first >= S::kRotaryDim) continue;
      const auto pair_of = [](int column) {
        return S::kAdjacent ? column / 2 : column - (is_first(column) ? 0 : kPairs);
      };
      const Run<float> cosines = gather(angles, first, pair_of), sines = gather(angles + kPairs, first, pair_of);
      const Run<float> others = partners(run);
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        const float turned = (is_first(first + i) ? -others[i] : others[i]) * sines[i];
        if (first + i < S::kRotaryDim) runs_[run][i] = float_fma(runs_[run][i], cosines[i], turned);
      }
    }
  }

  // 1 unless the output is FP8.
  TW_DEVICE float output_scale() const {
    if constexpr (kIsFp8<Out>) {
      float largest = 0;
      for_each_value([&](float value) { largest = float_max(largest, finite_magnitude(value)); });
      return block_scale<Out>(wave_max<1, kLanes>(largest), args_.rule);
    } else {
      return 1;
    }
  }

  TW_DEVICE void store(void* to, float scale) const {
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      if constexpr (kIsFp8<Out>) {
        const Words<kRunLength> codes = Fp8Quantizer<Out>(scale).codes(runs_[run].value);
        store_packed_in_row<Out>(static_cast<char*>(to), first_column(run), S::kHeadDim, codes);
      } else {
        store_in_row<Out, kRunLength>(static_cast<char*>(to), first_column(run), S::kHeadDim, runs_[run].value);
      }
    }
  }

 private:
  using Out = typename S::Out;

  static TW_DEVICE int first_column(int run) { return (run * kLanes + (thread_index() & (kLanes - 1))) * kRunLength; }
  // Of its pair.
  static TW_DEVICE bool is_first(int column) { return S::kAdjacent ? column % 2 == 0 : column < kPairs; }

  template <class V>
  static TW_DEVICE Run<float> load_own(const V* row, int run) {
    return load_values(row + first_column(run), S::kHeadDim - first_column(run));
  }

  // `row[index_of(column)]` for a run of rotated columns.
  template <class V, class IndexOf>
  static TW_DEVICE Run<float> gather(const V* row, int first, const IndexOf& index_of) {
    Run<float> values;
    if constexpr (!S::kAdjacent && kPairs % kRunLength == 0) {
      values = load_values(row + index_of(first), kRunLength);
    } else {
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) values[i] = to_float(row[index_of(min(first + i, S::kRotaryDim - 1))]);
    }
    return values;
  }

  TW_DEVICE Run<float> partners(int run) const {
    Run<float> values;
    if constexpr (S::kAdjacent) {
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) values[i] = runs_[run][i ^ 1];
    } else {
      // They may be another lane's, so they are read again, from the cache.
      const auto other = [](int column) { return is_first(column) ? column + kPairs : column - kPairs; };
      const int first = first_column(run);
      values = gather(from_, first, other);
      if (is_key_) normalize(values, gather(args_.k_norm, first, other), gather(args_.k_bias, first, other));
    }
    return values;
  }

  template <class Visit>
  TW_DEVICE void for_each_value(const Visit& visit) const {
    TW_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      TW_UNROLL
      for (int i = 0; i < kRunLength; ++i) {
        if (first_column(run) + i < S::kHeadDim) visit(runs_[run][i]);
      }
    }
  }

  TW_DEVICE void normalize(Run<float>& values, const Run<float>& weights, const Run<float>& biases) const {
    TW_UNROLL
    for (int i = 0; i < kRunLength; ++i) {
      values[i] = float_fma((values[i] - mean_) * inverse_deviation_, weights[i], biases[i]);
    }
  }

  const Args& args_;
  const T* from_;
  bool is_key_;
  float mean_ = 0, inverse_deviation_ = 1;
  Run<float> runs_[kRuns];
};

template <class Given>
class Kernel {
  using S = Spec<Given>;
  using T = typename S::T;
  using Out = typename S::Out;
  static constexpr int kLanes = lanes_for(S::kHeadDim);
  static constexpr int kBlockRows = kBlockThreads / kLanes;

 public:
  using Args = indexer_inputs::Args;
  // A thread has only one run in flight, so the bandwidth needs many.
  static constexpr int kResidentBlocks = S::kHeadDim <= kLanes * kRunLength ? 3 : 1;

  static TW_DEVICE void run(const Args& args) {
    for_block_items(ceil_div(args.rows(), int{kBlockRows}), [&](int64 item) {
      const int index = static_cast<int>(item) * kBlockRows + thread_index() / kLanes;
      // Lanes past the end repeat the last row, for the sake of the shuffles.
      const int token = args.token_rows.quotient(min(index, args.rows() - 1));
      const int head = args.token_rows.remainder(min(index, args.rows() - 1));
      const bool is_key = head == args.heads();
      Row<S> row(args, is_key ? args.k.at<T>(token) : args.q.at<T>(token, head), is_key);
      row.layer_norm();
      if (args.rotates(token)) row.rotate(args.cos_sin.at<typename S::Table>(args.positions[token]));
      const float scale = row.output_scale();
      if (index >= args.rows()) return;
      is_key ? store_key(args, token, row, scale) : store_query(args, token, head, row, scale);
    });
  }

 private:
  static TW_DEVICE bool is_first_lane() { return thread_index() % kLanes == 0; }

  static TW_DEVICE void store_query(const Args& args, int64 token, int head, const Row<S>& row, float scale) {
    row.store(args.q_out.at<Out>(token, head), scale);
    if (!is_first_lane()) return;
    const float weight = to_float(args.weights.at<typename S::Weight>(token)[head]);
    args.weights_out.at<float>(token)[head] = weight * args.scale * scale;
  }

  static TW_DEVICE void store_key(const Args& args, int64 token, const Row<S>& row, float scale) {
    const int slot = args.slots[token];
    if (is_first_lane()) {
      if (S::kRotaryDim > 0 && !args.rotates(token)) report(args.bad_indices, BadIndex::position);
      if (!args.has_slot(slot) && slot != kPaddingIndex) report(args.bad_indices, BadIndex::cache_slot);
    }
    if (!args.has_slot(slot)) return;
    row.store(args.k_cache.at<Out>(slot / args.page, slot % args.page), scale);
    if (kIsFp8<Out> && is_first_lane()) *args.k_scales.at<float>(slot / args.page, slot % args.page) = scale;
  }
};

}  // namespace tw::indexer_inputs
