#pragma once

#include "templates/attention/check_lengths.h"
#include "templates/attention/query_tile.h"
#include "templates/common/memory.h"
#include "templates/common/wave.h"

namespace tw {

// Prefill and decode attention with plain FMA. A block is one wave. Each lane scores one key of a tile for all of the
// rows, and then adds up its own columns of V over all of the tile's keys.
template <class Spec>
class AttentionPortable {
 public:
  using Args = AttentionArgs;

  static TW_DEVICE void run(const Args& args) {
    check_lengths<Spec>(args);
    const Tile tile(args, block_index());
    if (tile.empty()) return;
    load_queries(tile);
    Row rows[kRows];
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row].rule = tile.rule(row);

    for (int step = 0; step < tile.steps(); ++step) {
      block_barrier();
      const int key = tile.first_key(step) + lane_index();
      const char* k_row = tile.cache_row(args.k, key);
      float products[kRows] = {};
      multiply_key(products, k_row);
      TW_UNROLL
      for (int row = 0; row < kRows; ++row) shared().weights[lane_index()][row] = rows[row].weigh(products[row], key);
      shared().v_rows[lane_index()] = Spec::kVInK ? k_row : tile.cache_row(args.v, key);
      block_barrier();
      add_values(rows);
    }
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (row < tile.rows()) rows[row].store(tile, row);
    }
  }

 private:
  using Kv = typename Spec::Kv;
  static constexpr int kRows = Spec::kTileRows;
  static constexpr int kKeyRun = kPortableAttentionRun;
  static constexpr int kDepth = round_up(Spec::kHeadDim, kKeyRun);
  static constexpr int kValueRun = 4;
  static constexpr int kValueRuns = ceil_div(Spec::kVDim, kWaveSize* kValueRun);
  using Tile = QueryTile<Spec, kRows, kWaveSize>;
  using Shared = PortableAttentionShared<kRows, kDepth, kWaveSize>;
  static_assert(kBlockWaves == 1 && sizeof(Shared) == portable_attention_shared_bytes(kRows, kDepth, kWaveSize));

  static TW_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  static TW_DEVICE int own_column(int run) { return (run * kWaveSize + lane_index()) * kValueRun; }

  struct Row {
    ScoreRule<Spec> rule;
    OnlineSoftmax softmax;  // each lane sums only its own keys
    float sums[kValueRuns * kValueRun] = {};

    TW_DEVICE float weigh(float product, int key) {
      const float score = rule.masked(rule.score(product, key), key);
      scale(softmax.admit(wave_max(score)));
      return softmax.add(score);
    }

    TW_DEVICE void scale(float factor) {
      TW_UNROLL
      for (float& sum : sums) sum *= factor;
    }

    TW_DEVICE void store(const Tile& tile, int row) {
      softmax.sum = wave_sum(softmax.sum);
      const RowResult result = tile.finish(row, softmax, lane_index() == 0);
      scale(result.factor);
      tile.is_split() ? store_as<fp32>(result.values) : store_as<typename Spec::Out>(result.values);
    }

    template <class Out>
    TW_DEVICE void store_as(char* row) const {
      TW_UNROLL
      for (int run = 0; run < kValueRuns; ++run) {
        store_in_row<Out, kValueRun>(row, own_column(run), Spec::kVDim, &sums[run * kValueRun]);
      }
    }
  };

  static TW_DEVICE void load_queries(const Tile& tile) {
    using T = typename Spec::In;
    for (int row = 0; row < kRows; ++row) {
      for (int column = lane_index(); column < kDepth; column += kWaveSize) {
        float value[1];
        load_from_row<T, kSizeOf<T>>(value, tile.q_row(row), column, Spec::kHeadDim);
        shared().queries[row][column] = value[0];
      }
    }
  }

  static TW_DEVICE void multiply_key(float (&products)[kRows], const char* k_row) {
    if (k_row == nullptr) return;
    for (int first = 0; first < kDepth; first += kKeyRun) {
      float key[kKeyRun];
      load_from_row<Kv, Spec::kAlign>(key, k_row, first, Spec::kHeadDim);
      TW_UNROLL
      for (int row = 0; row < kRows; ++row) {
        TW_UNROLL
        for (int i = 0; i < kKeyRun; ++i) products[row] += shared().queries[row][first + i] * key[i];
      }
    }
  }

  static TW_DEVICE void add_values(Row (&rows)[kRows]) {
    for (int key = 0; key < kWaveSize; ++key) {
      const char* v_row = shared().v_rows[key];
      if (v_row == nullptr) continue;
      TW_UNROLL
      for (int run = 0; run < kValueRuns; ++run) {
        float values[kValueRun];
        load_from_row<Kv, Spec::kAlign>(values, v_row, own_column(run), Spec::kVDim);
        TW_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const float weight = shared().weights[key][row];
          TW_UNROLL
          for (int i = 0; i < kValueRun; ++i) rows[row].sums[run * kValueRun + i] += weight * values[i];
        }
      }
    }
  }
};

}  // namespace tw
