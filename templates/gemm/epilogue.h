#pragma once

#include "templates/common/arrivals.h"
#include "templates/common/memory.h"
#include "templates/formats/block_fp8.h"
#include "templates/gemm/args.h"
#include "templates/gemm/row_scales.h"
#include "templates/small/activation_functions.h"

// Every tier's epilogue: the scales of whole rows of a and b, bias, gated activation, routing weight and quantising, in
// that order.
//
// A block that has all of K, and whole scale blocks of out, does this in its registers. Any other leaves its
// accumulators in the workspace, and the last one to arrive adds them up in the order of K and finishes them.
namespace tw::gemm {

// One thread's accumulators: in each of kRows rows, kRuns runs of kRun adjacent columns, for each projection. The runs
// ascend through kStrips strips, each of kStrip adjacent columns, from a multiple of that on, that the thread's wave
// holds in full. A strip's runs have equal parts of it in turn.
template <class Outputs>
concept IsOutputs = requires(Outputs outputs, int i, float x) {
  { Outputs::kRows + Outputs::kRuns + Outputs::kRun + Outputs::kStrips + Outputs::kStrip } -> SameAs<int>;
  { outputs.row(i) + outputs.column(i) } -> SameAs<int>;  // from the tile's corner
  { outputs.at(/*projection=*/i, /*row=*/i, /*run=*/i, i) } -> SameAs<float&>;
  { Outputs::row_max(x) } -> SameAs<float>;  // over the lanes that share a row
};

// The columns that a wave's lanes have between them in one strip each. That is kStrip, unless they have several strips
// side by side and say so.
template <class Outputs>
constexpr int kWaveStrip = Outputs::kStrip;
template <class Outputs>
  requires(Outputs::kWaveStrip > 0)
constexpr int kWaveStrip<Outputs> = Outputs::kWaveStrip;

// Outputs with so many rows that a wave shares the work of looking them up. The result gives the word of row(i).
template <class Outputs>
concept SharesRows = requires(Outputs outputs, uint32 (*word_of_row)(int)) { outputs.look_up_rows(word_of_row); };

// The threads that hold a tile's accumulators between them. `exchange` is shared memory, theirs after a barrier.
template <class Team>
concept IsTeam = requires(Team team) {
  { Team::kThreads + Team::kPartialLoads + Team::member() } -> SameAs<int>;
  { Team::exchange() } -> SameAs<char*>;
  team.barrier();
};

struct WholeBlock {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kPartialLoads = partial_loads(false);

  static TW_DEVICE int member() { return thread_index(); }
  static TW_DEVICE char* exchange() { return shared_memory(); }
  static TW_DEVICE void barrier() { block_barrier(); }
};

// For a block's own tile, of Spec::kTileM by Spec::kTileN, which starts inside the matrix.
template <class Spec, class Tile>
class Epilogue {
 public:
  TW_DEVICE Epilogue(const Args& args, const Tile& tile) : args_(args), tile_(tile) {}

  // Comes before the main loop, where there is memory to wait for anyway.
  template <IsTeam Team>
  TW_DEVICE void prepare() const {
    if (leaves_partials() && Team::member() == 0) claim_counter(args_.partials.counters, counter());
    if constexpr (kHasRowScalesOfB<Spec>) prefetch_column_scales<Spec>(args_, tile_, Team::member());
  }

  // `store()` must round projection 0 of `outputs` to Spec::Out, and write it.
  template <IsOutputs Outputs, IsTeam Team, class Store>
  TW_DEVICE void run(Outputs& outputs, Team& team, const Store& store) const {
    if constexpr (Spec::kSplitK || !kHasWholeBlocks) {
      if (leaves_partials()) {
        store_partials(outputs);
        if (arrives_last(team)) finish_partials<Team>();
        return;
      }
    }
    if constexpr (kHasWholeBlocks) {
      activate(outputs);
      if constexpr (Spec::kQuantizes) apply_out_scales(outputs, team);
      store();
    }
  }

  // Finishes the tile's rows, in kFinishedColumns from `first_column` on, a run for each thread. Accumulators lie at
  // `sums_at(split, row, projection, column)`.
  template <IsTeam Team, class SumsAt>
  TW_DEVICE void finish_from_memory(int first_column, int splits, const SumsAt& sums_at) const {
    constexpr int kRowRuns = kFinishedColumns / kPartialRun;
    // The time is the latency of the loads, so a thread takes several runs at once if it has that many.
    constexpr int kMinSplitsAtOnce = 4;
    constexpr int kBatch =
        min(ceil_div(Spec::kTileM * kRowRuns, Team::kThreads), Team::kPartialLoads / kMinSplitsAtOnce / kProjections);
    constexpr int kSplitsAtOnce = Spec::kSplitK ? Team::kPartialLoads / kBatch / kProjections : 1;
    const bool wave_has_runs = Team::member() - lane_index() < tile_.rows * kRowRuns;
    const ColumnScales<Spec, Tile, kFinishedColumns> scales(args_, tile_, first_column, wave_has_runs);
    TW_ROLLED
    for (int first = 0; first < tile_.rows * kRowRuns; first += kBatch * Team::kThreads) {
      Run runs[kBatch];
      TW_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int index = first + i * Team::kThreads + Team::member();
        runs[i].row = index / kRowRuns;
        runs[i].column = first_column + index % kRowRuns * kPartialRun;
      }
      add_splits<kSplitsAtOnce>(runs, splits, sums_at);
      TW_UNROLL
      for (const Run& run : runs) finish_run(run, scales_from<kPartialRun>(scales, run.column, 0, kFinishedColumns));
    }
  }

 private:
  using Out = typename Spec::Out;
  static constexpr int kProjections = Spec::kProjections;
  static constexpr int kFinishedColumns = finished_columns(Spec::kTileN, Spec::kOutBlock);
  static constexpr bool kHasWholeBlocks = kFinishedColumns == Spec::kTileN;

  // What happens to each output.

  // A scale or a bias for each column of a run.
  template <int Count>
  struct PerColumn {
    float of[kProjections][Count] = {};
  };

  struct RowFactors {
    float scale, weight;
  };

  // They are zero past the last column, so that outputs there are zero too, and change no scale.
  template <int Count>
  TW_DEVICE PerColumn<Count> biases_from(int column) const {
    using Bias = typename Spec::Bias;
    PerColumn<Count> biases;
    if constexpr (Spec::kHasBias) {
      load_from_row<Bias, kSizeOf<Bias>>(biases.of[0], args_.bias.of(tile_.expert), column, args_.n);
      if constexpr (kProjections > 1) {
        load_from_row<Bias, kSizeOf<Bias>>(biases.of[1], args_.up_bias.of(tile_.expert), column, args_.n);
      }
    }
    return biases;
  }

  // See ColumnScales::of.
  template <int Count, class Scales>
  static TW_DEVICE PerColumn<Count> scales_from(const Scales& all, int column, int from, int to) {
    PerColumn<Count> scales;
    TW_UNROLL
    for (int i = 0; i < kProjections * Count; ++i)
      scales.of[i / Count][i % Count] = all.of(i / Count, column + i % Count, from, to);
    return scales;
  }

  TW_DEVICE RowFactors factors_of(int row) const {
    return {kHasRowScalesOfA<Spec> ? *tile_.a_scales(row) : 1.0F,
            Spec::kWeighsRows ? args_.row_weights.of(tile_.unsorted_row(min(row, tile_.rows - 1))) : 1.0F};
  }

  // `sum(projection)` is the accumulator of column `j` of a run.
  template <int Count, class Sum>
  static TW_DEVICE float output(const Sum& sum, const PerColumn<Count>& scales, const PerColumn<Count>& biases, int j,
                                RowFactors row) {
    const auto biased = [&](int projection) {
      float value = sum(projection);
      if constexpr (kHasRowScalesOfB<Spec>) value *= scales.of[projection][j];
      if constexpr (kHasRowScalesOfA<Spec>) value *= row.scale;
      return Spec::kHasBias ? value + biases.of[projection][j] : value;
    };
    float value = biased(0);
    if constexpr (kProjections > 1) value = act_and_mul<Spec::kActivation>(value, biased(1));
    return Spec::kWeighsRows ? value * row.weight : value;
  }

  // The scale of a block of out. `column` is the thread's first in it, and whoever has the block's first writes it.
  // Returns its reciprocal, since a division for each value would cost more than all the rest.
  TW_DEVICE float set_out_scale(int row, int column, float largest) const {
    const float scale = block_scale<Out>(largest, {.power_of_two = Spec::kPow2});
    if (row < tile_.rows && column < args_.n && column % Spec::kOutBlock == 0) {
      *args_.out_scales.at(tile_.expert, tile_.output_row(row), column / Spec::kOutBlock) = scale;
    }
    return 1.0F / scale;
  }

  // Rounding would saturate an infinity, which block FP8 has as a NaN.
  static TW_DEVICE float scaled(float value, float reciprocal) {
    return is_finite(value) ? value * reciprocal : float_from_bits(0x7fc00000U);
  }

  // In registers.

  template <class Outputs>
  TW_DEVICE void activate(Outputs& outputs) const {
    constexpr int kStripRuns = Outputs::kRuns / Outputs::kStrips;
    RowFactors rows[Outputs::kRows];
    if constexpr (SharesRows<Outputs> && Spec::kWeighsRows && !kHasRowScalesOfA<Spec>) {
      const auto weight = outputs.look_up_rows([&](int row) { return bits_of(factors_of(row).weight); });
      TW_UNROLL
      for (int i = 0; i < Outputs::kRows; ++i) rows[i] = {1.0F, float_from_bits(weight(i))};
    } else {
      TW_UNROLL
      for (int i = 0; i < Outputs::kRows; ++i) rows[i] = factors_of(outputs.row(i));
    }
    TW_UNROLL
    for (int first = 0; first < Outputs::kRuns; first += kStripRuns) {
      const int strip = tile_.first_column + outputs.column(first) / kWaveStrip<Outputs> * kWaveStrip<Outputs>;
      const ColumnScales<Spec, Tile, kWaveStrip<Outputs>> scales(args_, tile_, strip);
      TW_UNROLL
      for (int run = first; run < first + kStripRuns; ++run) activate_run(outputs, run, rows, scales);
    }
  }

  template <class Outputs, class Scales>
  TW_DEVICE void activate_run(Outputs& outputs, int run, const RowFactors* rows, const Scales& of_strip) const {
    const int column = tile_.first_column + outputs.column(run);
    constexpr int kStripRuns = Outputs::kRuns / Outputs::kStrips;
    constexpr int kPart = kWaveStrip<Outputs> / kStripRuns;
    const int from = run % kStripRuns * kPart;
    const auto scales = scales_from<Outputs::kRun>(of_strip, column, from, from + kPart);
    const auto biases = biases_from<Outputs::kRun>(column);
    TW_UNROLL
    for (int i = 0; i < Outputs::kRows; ++i) {
      TW_UNROLL
      for (int j = 0; j < Outputs::kRun; ++j) {
        const auto sum = [&](int projection) { return outputs.at(projection, i, run, j); };
        outputs.at(0, i, run, j) = output(sum, scales, biases, j, rows[i]);
      }
    }
  }

  // A segment is what one wave has of a scale block in one strip.
  template <class Outputs, class Team>
  TW_DEVICE void apply_out_scales(Outputs& outputs, Team& team) const {
    constexpr int kSegment = min(Outputs::kStrip, Spec::kOutBlock);
    constexpr int kSegments = Outputs::kStrips * Outputs::kStrip / kSegment;
    constexpr int kSegmentRuns = Outputs::kRuns / kSegments;
    const auto for_each_value = [&](int i, int segment, const auto& visit) {
      TW_UNROLL
      for (int j = 0; j < kSegmentRuns * Outputs::kRun; ++j) {
        visit(outputs.at(0, i, segment * kSegmentRuns + j / Outputs::kRun, j % Outputs::kRun));
      }
    };
    const auto for_each_segment = [&](const auto& visit) {
      TW_UNROLL
      for (int index = 0; index < Outputs::kRows * kSegments; ++index) {
        visit(index / kSegments, index % kSegments, outputs.column(index % kSegments * kSegmentRuns));
      }
    };

    float largest[Outputs::kRows][kSegments];
    for_each_segment([&](int i, int segment, int /*column*/) {
      float own = 0;
      for_each_value(i, segment, [&](float value) { own = float_max(own, finite_magnitude(value)); });
      largest[i][segment] = Outputs::row_max(own);
    });
    if constexpr (kSegment < Spec::kOutBlock) {
      const auto shared = [&](int i, int column) -> float& {
        return reinterpret_cast<float*>(team.exchange())[column / kSegment * Spec::kTileM + outputs.row(i)];
      };
      team.barrier();
      for_each_segment([&](int i, int segment, int column) {
        if (column % kSegment == 0) shared(i, column) = largest[i][segment];
      });
      team.barrier();
      for_each_segment([&](int i, int segment, int column) {
        TW_UNROLL
        for (int other = 0; other < Spec::kOutBlock; other += kSegment) {
          largest[i][segment] = float_max(largest[i][segment], shared(i, column - column % Spec::kOutBlock + other));
        }
      });
    }
    for_each_segment([&](int i, int segment, int column) {
      const float reciprocal = set_out_scale(outputs.row(i), tile_.first_column + column, largest[i][segment]);
      for_each_value(i, segment, [&](float& value) { value = scaled(value, reciprocal); });
    });
  }

  // Through the workspace.

  TW_DEVICE bool leaves_partials() const { return !kHasWholeBlocks || (Spec::kSplitK && args_.splits.count > 1); }
  TW_DEVICE int first_finished_column() const { return tile_.first_column / kFinishedColumns * kFinishedColumns; }
  TW_DEVICE int counter() const {
    return tile_.row_tile * args_.partials.counters_per_row_tile + tile_.first_column / kFinishedColumns;
  }
  TW_DEVICE char* partial_at(int split, int row, int projection, int column) const {
    return tile_.partial_row(split, row) + projection * args_.partials.up_offset + int64{column} * kSizeOf<fp32>;
  }

  template <class Outputs>
  TW_DEVICE void store_partials(Outputs& outputs) const {
    constexpr int kEach = min(Outputs::kRun, kPartialRun);
    TW_UNROLL
    for (int i = 0; i < Outputs::kRows; ++i) {
      if (outputs.row(i) >= tile_.rows) continue;
      TW_UNROLL
      for (int first = 0; first < Outputs::kRuns * Outputs::kRun; first += kEach) {
        const int run = first / Outputs::kRun;
        const int column = tile_.first_column + outputs.column(run) + first % Outputs::kRun;
        if (column >= args_.n) continue;
        TW_UNROLL
        for (int projection = 0; projection < kProjections; ++projection) {
          Words<kEach * kSizeOf<fp32>> words;
          TW_UNROLL
          for (int j = 0; j < kEach; ++j) {
            words.word[j] = bits_of(outputs.at(projection, i, run, first % Outputs::kRun + j));
          }
          store_aligned(partial_at(tile_.split, outputs.row(i), projection, column), words);
        }
      }
    }
  }

  template <class Team>
  TW_DEVICE bool arrives_last(Team& team) const {
    const int tiles = ceil_div(min(args_.n - first_finished_column(), kFinishedColumns), Spec::kTileN);
    int& is_last = *reinterpret_cast<int*>(team.exchange());
    drain_stores();
    team.barrier();
    if (team.member() == 0) {
      is_last = count_arrival(args_.partials.counters, counter(), tiles * args_.splits.count) ? 1 : 0;
    }
    team.barrier();
    return is_last != 0;
  }

  template <class Team>
  TW_DEVICE void finish_partials() const {
    const auto sums_at = [&](int split, int row, int projection, int column) {
      return partial_at(split, row, projection, column);
    };
    finish_from_memory<Team>(first_finished_column(), args_.splits.count, sums_at);
  }

  // From memory.

  struct Run {
    int row, column;
    float sums[kProjections][kPartialRun] = {};
  };

  TW_DEVICE bool is_inside(const Run& run) const { return run.row < tile_.rows && run.column < args_.n; }

  template <int AtOnce, int Batch, class SumsAt>
  TW_DEVICE void add_splits(Run (&runs)[Batch], int splits, const SumsAt& sums_at) const {
    constexpr int kEach = Batch * kProjections;
    TW_ROLLED
    for (int first = 0; first < splits; first += AtOnce) {
      Words<16> parts[AtOnce][Batch][kProjections] = {};
      const auto for_each_part = [&](const auto& visit) {
        TW_UNROLL
        for (int index = 0; index < AtOnce * kEach; ++index) {
          const int i = index % kEach / kProjections;
          visit(parts[index / kEach][i][index % kProjections], first + index / kEach, runs[i], index % kProjections);
        }
      };
      for_each_part([&](Words<16>& part, int split, const Run& run, int projection) {
        if (split < splits && is_inside(run)) part = load_aligned<16>(sums_at(split, run.row, projection, run.column));
      });
      for_each_part([&](const Words<16>& part, int /*split*/, Run& run, int projection) {
        TW_UNROLL
        for (int j = 0; j < kPartialRun; ++j) run.sums[projection][j] += element_of<fp32>(part, j);
      });
    }
  }

  // The whole wave takes part.
  TW_DEVICE void finish_run(const Run& run, const PerColumn<kPartialRun>& scales) const {
    float values[kPartialRun] = {};
    if (is_inside(run)) {
      const auto biases = biases_from<kPartialRun>(run.column);
      const RowFactors row = factors_of(run.row);
      // The end of a row's last run may never have been written.
      TW_UNROLL
      for (int j = 0; j < kPartialRun; ++j) {
        const float value = output([&](int projection) { return run.sums[projection][j]; }, scales, biases, j, row);
        values[j] = run.column + j < args_.n ? value : 0.0F;
      }
    }
    if constexpr (Spec::kQuantizes) {
      float largest = 0;
      TW_UNROLL
      for (const float value : values) largest = float_max(largest, finite_magnitude(value));
      const float reciprocal = set_out_scale(run.row, run.column, wave_max<1, Spec::kOutBlock / kPartialRun>(largest));
      TW_UNROLL
      for (float& value : values) value = scaled(value, reciprocal);
    }
    if (is_inside(run)) store_in_row<Out, kPartialRun>(tile_.out_row(run.row), run.column, args_.n, values);
  }

  const Args& args_;
  const Tile& tile_;
};

}  // namespace tw::gemm
