#pragma once

#include "templates/attention/kv_stages.h"
#include "templates/attention/query_tile.h"
#include "templates/common/fragment.h"

namespace tw {

// Prefill and decode attention on the matrix unit. The heads that share a KV head are rows of one product, so the
// cache is read once. A block's waves form a grid:
//
//   kWavesRows  part the rows: prefill has many
//   kWavesKeys  part each tile's keys, and add up their results at the end: decode has few rows
//   kWavesV     part the columns of V, and each work out the same scores: MLA's sums don't fit one wave
template <class Spec>
class AttentionMatrix {
 public:
  using Args = AttentionArgs;

  static TW_DEVICE void run(const Args& args) {
    const Tile tile(args, block_index());
    if (tile.empty()) return;
    load_queries(tile);
    Rows rows[kDown];
    TW_UNROLL
    for (int down = 0; down < kDown; ++down) rows[down].start(tile, fragment_row(down));

    Stages stages(args, tile);
    run_pipeline<Spec::kStages>(tile.steps(), stages, [&](int step, int stage) {
      if (fragment_row(0) >= tile.rows()) return;
      Scores scores[kDown] = {};
      multiply_keys(scores, stage);
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) {
        rows[down].weigh(scores[down], tile.first_key(step) + fragment_key(0), tile.on_edge(step));
      }
      add_values(rows, scores, stage);
    });
    // With no keys, nothing has waited for the queries yet.
    Loader::wait<0>();

    if constexpr (Spec::kWavesKeys > 1) gather_key_waves(rows);
    if (key_wave() != 0) return;
    TW_UNROLL
    for (int down = 0; down < kDown; ++down) rows[down].store(tile, fragment_row(down));
  }

 private:
  using T = typename Spec::In;
  using Tile = QueryTile<Spec, Spec::kTileRows, Spec::kTileKeys>;
  using Stages = KvStages<Spec, Tile>;

  // A wave's share, in fragments.
  static constexpr int kDown = Spec::kTileRows / Spec::kWavesRows / kFragment;
  static constexpr int kKeys = Spec::kTileKeys / Spec::kWavesKeys / kFragment;
  static constexpr int kDepth = ceil_div(Spec::kHeadDim, kFragment);
  static constexpr int kAcross = layout_of<Spec>().v_fragments_each();
  using Scores = Mma::Sum[kKeys];

  static constexpr int kWavesPerKeyWave = Spec::kWavesRows * Spec::kWavesV;
  static TW_DEVICE int key_wave() { return wave_index() / kWavesPerKeyWave; }
  static TW_DEVICE int v_wave() { return wave_index() % Spec::kWavesV; }
  static TW_DEVICE int fragment_row(int down) {
    return (wave_index() / Spec::kWavesV % Spec::kWavesRows * kDown + down) * kFragment;
  }
  static TW_DEVICE int fragment_key(int index) { return (key_wave() * kKeys + index) * kFragment; }
  static TW_DEVICE int fragment_column(int across) { return (v_wave() * kAcross + across) * kFragment; }

  // A lane's share of 16 rows.
  struct Rows {
    ScoreRule<Spec> rules[Mma::kRows];
    OnlineSoftmax softmax[Mma::kRows];  // the levels agree across a row's lanes, but each sums only its own keys
    Mma::Sum sums[kAcross] = {};

    TW_DEVICE void start(const Tile& tile, int first_row) {
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) rules[i] = tile.rule(first_row + Mma::row(i));
    }

    // Turns products into softmax weights, and corrects the sums so far.
    TW_DEVICE void weigh(Scores& scores, int first_key, bool on_edge) {
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        for_each_in_row(scores, i, [&](float& value, int key) { value = rules[i].score(value, first_key + key); });
        if (on_edge) {
          for_each_in_row(scores, i, [&](float& value, int key) { value = rules[i].masked(value, first_key + key); });
        }
        float highest = -infinity();
        for_each_in_row(scores, i, [&](float value, int) { highest = float_max(highest, value); });
        const float correction = softmax[i].admit(Mma::row_max(highest));
        for_each_in_row(scores, i, [&](float& value, int) { value = softmax[i].add(value); });
        for_each_in_row(sums, i, [&](float& value, int) { value *= correction; });
      }
    }

    // A mailbox has a word for each lane in turn, which keeps clear of bank conflicts.
    TW_DEVICE void send(float*& mailbox) {
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        next_word(mailbox) = softmax[i].level;
        next_word(mailbox) = softmax[i].sum;
        for_each_in_row(sums, i, [&](float value, int) { next_word(mailbox) = value; });
      }
    }

    TW_DEVICE void receive(float*& mailbox) {
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        const float level = next_word(mailbox);
        const float own = softmax[i].raise_to(level);
        const float other = softmax[i].weight(level);
        softmax[i].sum += other * next_word(mailbox);
        for_each_in_row(sums, i, [&](float& value, int) { value = own * value + other * next_word(mailbox); });
      }
    }

    TW_DEVICE void store(const Tile& tile, int first_row) {
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        softmax[i].sum = Mma::row_sum(softmax[i].sum);
        const int row = first_row + Mma::row(i);
        if (row >= tile.rows()) continue;
        const RowResult result = tile.finish(row, softmax[i], v_wave() == 0 && Mma::column(0) == 0);
        for_each_in_row(sums, i, [&](float& value, int) { value *= result.factor; });
        tile.is_split() ? store_row<fp32>(result.values, i) : store_row<typename Spec::Out>(result.values, i);
      }
    }

    template <class Out>
    TW_DEVICE void store_row(char* row, int i) const {
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        store_fragment_row<Out>(row, fragment_column(across), Spec::kVDim, sums[across].at[i]);
      }
    }
  };

  static TW_DEVICE float& next_word(float*& mailbox) {
    float& word = mailbox[lane_index()];
    mailbox += kWaveSize;
    return word;
  }

  // The pipeline's first wait and barrier cover this copy too.
  static TW_DEVICE void load_queries(const Tile& tile) {
    TileCopy<T, T, Spec::kTileRows, kDepth * kFragment, max(Spec::kAlign, kSizeOf<T>), Spec::kStages> copy;
    copy.aim([&](int row) { return tile.q_row(row); });
    copy.fetch(shared_memory(), 0, Spec::kHeadDim);
    copy.deposit(shared_memory());
    Loader::commit();
  }

  static TW_DEVICE void multiply_keys(Scores (&scores)[kDown], int stage) {
    using KeyTile = typename Stages::KeyTile;
    TW_UNROLL
    for (int byte = 0; byte < Spec::kHeadDim * kSizeOf<T>; byte += Mma::kDepthBytes) {
      Mma::Operand queries[kDown];
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) {
        queries[down] = Mma::load(KeyTile{shared_memory()}, fragment_row(down), byte);
      }
      TW_UNROLL
      for (int index = 0; index < kKeys; ++index) {
        const Mma::Operand keys = Mma::load(KeyTile{Stages::keys(stage)}, fragment_key(index), byte);
        TW_UNROLL
        for (int down = 0; down < kDown; ++down) Mma::multiply<T>(scores[down][index], queries[down], keys);
      }
    }
  }

  static TW_DEVICE void add_values(Rows (&rows)[kDown], const Scores (&scores)[kDown], int stage) {
    const typename Stages::ValueTile tile{Stages::values(stage)};
    TW_UNROLL
    for (int index = 0; index < kKeys; ++index) {
      Mma::Square weights[kDown];
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) weights[down] = Mma::to_operand<T>(scores[down][index]);
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        if (fragment_column(across) >= Spec::kVDim) continue;
        const Mma::Square values =
            Mma::load_transposed(tile, fragment_key(index), fragment_column(across) * kSizeOf<T>);
        TW_UNROLL
        for (int down = 0; down < kDown; ++down) Mma::multiply<T>(rows[down].sums[across], weights[down], values);
      }
    }
  }

  // Leaves the result over all keys with the first key wave.
  static TW_DEVICE void gather_key_waves(Rows (&rows)[kDown]) {
    const auto mailbox_of = [](int wave) {
      constexpr int kBytes = layout_of<Spec>().exchange_bytes_each();
      return reinterpret_cast<float*>(shared_memory() + (wave - kWavesPerKeyWave) * kBytes);
    };
    block_barrier();
    if (key_wave() != 0) {
      float* mailbox = mailbox_of(wave_index());
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) rows[down].send(mailbox);
    }
    block_barrier();
    if (key_wave() != 0) return;
    for (int other = 1; other < Spec::kWavesKeys; ++other) {
      float* mailbox = mailbox_of(wave_index() + other * kWavesPerKeyWave);
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) rows[down].receive(mailbox);
    }
  }
};

}  // namespace tw
