#pragma once

#include "templates/gemm/hopper/pipeline.h"
#include "templates/pipeline/tma_tile.h"

namespace tw {

// The copying waves. Each slot is always filled by the same wave, which can therefore wait for the rows that it
// gathers without holding up other slots.
template <class Spec>
class GemmCopier {
 public:
  static TW_DEVICE void run(const HopperGemmArgs& args, int wave) {
    Slots slots;
    Stages::for_each_tile(args, [&](const Tile& tile) {
      GemmCopier copier(args, tile);
      for (int k = tile.first_k; k < tile.end_k; k += Stages::kStep, slots.advance()) {
        if (slots.stage() % kWarpgroupWaves == wave) copier.fill(slots, k);
      }
    });
    // PTX doesn't say what becomes of a copy, or of its arrival, if its thread ends first.
    if constexpr (Stages::kArrivesLater) finish_copies<false>();
    check_row_counts<Spec::kGrouping>(args.gemm, kWarpgroupThreads);
  }

  // Starts memory on the first weights while the previous kernel ends. What that one still writes reaches L2 anyway.
  static TW_DEVICE void prefetch(const HopperGemmArgs& args) {
    if (thread_index() != kWaveSize) return;
    if constexpr (!Spec::kGathersA) prefetch_map(args.a);
    if constexpr (!Spec::kGathersB) prefetch_map(args.b);
    if constexpr (!Spec::kGathersB && Spec::kGrouping == kOneGroup) {
      const Tile tile(args.gemm, block_index() / kClusterBlocks);
      const int end = min(tile.end_k, tile.first_k + Spec::kStages * Stages::kStep);
      const int own = Spec::kClusterM > 1 ? cluster_rank() * Spec::kTileN / 2 : Stages::first_column();
      for (int k = tile.first_k; k < end; k += Stages::kStep) prefetch_box(args.b, k, tile.first_column + own, 0, 0);
    }
  }

 private:
  using Stages = GemmStages<Spec>;
  using Tile = typename Stages::Tile;
  using Slots = typename Stages::Slots;
  template <int Rows>
  using RowGather = Gather<typename Spec::In, typename Spec::Operand, Rows, 1, Spec::kAlign>;
  static constexpr int kRowsEach = ceil_div(Spec::kTileM, kWaveSize);
  static constexpr int kColumnScales = Stages::kLayout.b_scales();

  TW_DEVICE GemmCopier(const HopperGemmArgs& args, const Tile& tile) : args_(args), tile_(tile) {
    if constexpr (Spec::kGathersA) a_.aim([&](int row) { return tile.a_row(Stages::first_row() + row); });
    if constexpr (Spec::kGathersB) b_.aim([&](int column) { return tile.b_row(Stages::first_column() + column); });
    if constexpr (Stages::kScaled) {
      // Outside the matrix the scales are the edge's, whose products are never stored.
      TW_UNROLL
      for (int i = 0; i < kRowsEach; ++i) {
        input_rows_[i] = tile.input_row(min(Stages::first_row() + i * kWaveSize + lane_index(), tile.rows - 1));
      }
      b_scales_ = tile.b_scales(Stages::first_column() + lane_index() * Stages::kScaleColumns, Spec::kBlock);
    }
  }

  TW_DEVICE void fill(const Slots& slots, int k) const {
    slots.producer_acquire();
    if constexpr (Stages::kUsesTma) {
      if (lane_index() == 0) load_boxes(slots, k);
    }
    if constexpr (Spec::kGathersA) a_.fetch(Stages::a(slots.stage()), k, args_.gemm.k);
    if constexpr (Spec::kGathersB) b_.fetch(Stages::b(slots.stage()), k, args_.gemm.k);
    if constexpr (Stages::kScaled) {
      TW_ROLLED
      for (int span = 0; span < Stages::kSpans; ++span) copy_scales(slots.stage(), span, k);
    }
    if constexpr (Stages::kArrivesLater) {
      mbarrier_arrive_after_copies(slots.full_barrier());
    } else if constexpr (Stages::kUsesThreads) {
      finish_copies<Spec::kGathersA || Spec::kGathersB>();
      slots.producer_commit();
    }
  }

  TW_DEVICE void load_boxes(const Slots& slots, int k) const {
    constexpr int kRows = (Spec::kGathersA ? 0 : Spec::kTileM) + (Spec::kGathersB ? 0 : Spec::kTileN);
    mbarrier_arrive_expecting(slots.full_barrier(), panel_bytes(kRows));
    if constexpr (!Spec::kGathersA) {
      load_box<Spec::kClusterN>(Stages::a(slots.stage()), args_.a, slots, k, tile_.first_row + Stages::first_row());
    }
    if constexpr (!Spec::kGathersB) {
      load_box<Spec::kClusterM>(Stages::b(slots.stage()), tile_.second ? args_.second_b : args_.b, slots, k,
                                tile_.first_column + Stages::first_column());
    }
  }

  template <int Sharers, IsTmaTile To>
  TW_DEVICE void load_box(To to, const TensorMap& map, const Slots& slots, int k, int first) const {
    if constexpr (Sharers == 1) {
      tma_load(to.data, map, slots.full_barrier(), k, first, tile_.expert, 0);
    } else {
      const int own = cluster_rank() * (To::kRows / Sharers);
      tma_multicast(to.from_row(own).data, map, slots.full_barrier(), k, first + own, tile_.expert, 0,
                    (1 << Sharers) - 1);
    }
  }

  TW_DEVICE void copy_scales(int slot, int span, int k) const {
    // A span past the end of K holds zeros, so any of its row's scales will do.
    const int block = min(k + span * Spec::kBlock, args_.gemm.k - 1) / Spec::kBlock;
    TW_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      const int row = i * kWaveSize + lane_index();
      if (row >= Spec::kTileM) continue;
      copy_scale(Stages::a_scales(slot, span) + row, args_.gemm.a_scales.at(tile_.expert, input_rows_[i], block));
    }
    if (lane_index() < kColumnScales) copy_scale(Stages::b_scales(slot, span) + lane_index(), b_scales_ + block);
  }

  static TW_DEVICE void copy_scale(float* to, const float* from) { cp_async<kSizeOf<float>>(to, from, kSizeOf<float>); }

  const HopperGemmArgs& args_;
  const Tile& tile_;
  RowGather<Spec::kTileM> a_;
  RowGather<Spec::kTileN> b_;
  int input_rows_[kRowsEach] = {};
  const float* b_scales_ = nullptr;
};

}  // namespace tw
