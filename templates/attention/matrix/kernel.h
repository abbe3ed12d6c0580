#pragma once

#include "templates/attention/check_lengths.h"
#include "templates/attention/matrix/accumulator.h"
#include "templates/attention/matrix/kv_pipeline.h"
#include "templates/attention/matrix/queries.h"

namespace tw {

// Prefill and decode attention on the matrix unit. The heads that share a KV head are rows of one product, so the
// cache is read once for each tile of rows.
template <class Spec>
class AttentionMatrix {
 public:
  using Args = AttentionArgs;
  static constexpr int kResidentBlocks = Spec::kResidentBlocks;

  static TW_DEVICE void run(const Args& args) {
    const Tile tile(args, work_item(args));
    if (!tile.empty()) {
      RowSums<Spec> rows(tile);
      if (tile.steps() > 0) attend(args, tile, rows);
      if (Grid::key_wave() == 0) rows.store(tile);
    }
    check_lengths<Spec>(args);
  }

 private:
  using Grid = WaveGrid<Spec>;
  using Scores = typename Grid::Scores;
  using Tile = QueryTile<Spec, Spec::kTileRows, Spec::kTileKeys>;

  static TW_DEVICE void attend(const Args& args, const Tile& tile, RowSums<Spec>& rows) {
    KvStages<Spec, Tile> stages(args, tile);
    const Queries<Spec> queries(tile, rows.wants_negated_queries());
    // A wave with no rows still takes its share of the copies. Skipping the rest costs registers, which only a wave
    // of 16 rows has to spare.
    const bool skips = Spec::kWavesRows > 1 && Grid::kDown == 1 && Grid::first_row(0) >= tile.rows();
    for (int step = 0; step < tile.steps(); ++step) {
      Scores scores = {};
      queries.multiply(scores, stages.next_keys());
      if constexpr (Spec::kWavesV > 1) publish(scores);
      const auto values = stages.next_values();
      if (skips) continue;
      if constexpr (Spec::kWavesV > 1) add_up(scores);
      rows.weigh(scores, tile.first_key(step) + Grid::first_key(0), tile.on_edge(step));
      rows.add_values(scores, values);
    }
    Loader::wait<0>();
    if constexpr (Spec::kWavesKeys > 1) gather_key_waves(rows);
  }

  static TW_DEVICE int work_item(const Args& args) {
    if constexpr (!Spec::kHasChiplets) return block_index();
    return work_item_on_chiplets(args, block_index(), args.chiplets);
  }

  // Calls `visit(values, chunk)` for each run of four scores, and its place among those of V wave `v_wave`.
  template <class Visit>
  static TW_DEVICE void for_each_chunk(Scores& scores, int v_wave, const Visit& visit) {
    constexpr int kStart = layout_of<Spec>().scores_start();
    constexpr int kBytes = layout_of<Spec>().score_bytes_each();
    static_assert(Mma::kColumns * kSizeOf<fp32> == kChunkBytes);
    char* memory = shared_memory() + kStart + (wave_index() - Grid::v_wave() + v_wave) * kBytes;
    TW_UNROLL
    for (int chunk = 0; chunk < Grid::kDown * Grid::kKeys * Mma::kRows; ++chunk) {
      const int fragment = chunk / Mma::kRows;
      visit(scores[fragment / Grid::kKeys][fragment % Grid::kKeys].at[chunk % Mma::kRows], lane_chunk(memory, chunk));
    }
  }

  static TW_DEVICE void publish(Scores& scores) {
    for_each_chunk(scores, Grid::v_wave(), [](const float* values, char* chunk) {
      store_aligned<kChunkBytes>(chunk, pack<fp32, Mma::kColumns>(values));
    });
  }

  // Two waves get the same bits in either order. With more, each keeps to the order of the first.
  static TW_DEVICE void add_up(Scores& scores) {
    constexpr bool kPair = Spec::kWavesV == 2;
    TW_UNROLL
    for (int other = kPair ? 1 : 0; other < Spec::kWavesV; ++other) {
      for_each_chunk(scores, kPair ? Grid::v_wave() ^ 1 : other, [&](float* values, const char* chunk) {
        const Words<kChunkBytes> words = load_aligned<kChunkBytes>(chunk);
        TW_UNROLL
        for (int j = 0; j < Mma::kColumns; ++j) {
          values[j] = other == 0 ? element_of<fp32>(words, j) : values[j] + element_of<fp32>(words, j);
        }
      });
    }
  }

  // Leaves the result over all keys with the first key wave.
  static TW_DEVICE void gather_key_waves(RowSums<Spec>& rows) {
    const auto mailbox_of = [](int wave) {
      constexpr int kBytes = layout_of<Spec>().mailbox_bytes_each();
      return reinterpret_cast<float*>(shared_memory() + (wave - Grid::kWavesPerKeyWave) * kBytes);
    };
    block_barrier();
    if (Grid::key_wave() != 0) rows.send(mailbox_of(wave_index()));
    block_barrier();
    if (Grid::key_wave() != 0) return;
    for (int other = 1; other < Spec::kWavesKeys; ++other) {
      rows.receive(mailbox_of(wave_index() + other * Grid::kWavesPerKeyWave));
    }
  }
};

}  // namespace tw
