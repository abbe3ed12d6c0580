#pragma once

#include "templates/gemm/hopper/producer.h"
#include "templates/gemm/hopper/spec.h"

namespace tw::gemm {

// Starts the loads of one work tile's stages. Each is the work of one wave, or with scattered rows of all four.
template <class Spec>
class TileLoader {
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Shared = SharedStorage<Spec>;

 public:
  // See IsLoader.
  using Args = HopperArgs;
  using Pipeline = typename Shared::Pipeline;
  // Where TMA can't load b, both operands must be converted or aligned.
  static constexpr bool kScattersA = Spec::kGathersA && !Spec::kGathersB;
  static constexpr bool kGathers = Spec::kGathersB;
  static constexpr bool kCopiesScales = Spec::kScaled;

  static TW_DEVICE void prefetch(const HopperArgs& args) {
    if (kGathers) return;
    if constexpr (!Spec::kGathersA) prefetch_map(args.a);
    prefetch_weights(args, args.b);
    if constexpr (Spec::kProjections > 1) prefetch_weights(args, args.up);
  }

  TW_DEVICE TileLoader(const HopperArgs& args, const Tile& tile) : args_(args), tile_(tile) {
    const int block_row = Scheduler::block_row();
    if constexpr (kScattersA) {
      scattered_.aim([&](int row) { return block_row + row < tile.rows ? tile.input_row(block_row + row) : -1; });
    } else if constexpr (Spec::kGathersB) {
      a_.aim([&](int row) { return tile.a_row(block_row + row); });
      b_.aim([&](int row) {
        return tile.b_row(projection_of(row, Spec::kTileN), Scheduler::block_column() + row % Spec::kTileN);
      });
    }
    if constexpr (Spec::kScaled) {
      // Outside the matrix the scales are the edge's or zero, and those outputs are never stored.
      TW_UNROLL
      for (int i = 0; i < kScaleRowsKept; ++i) a_scales_[i] = tile.a_scales(block_row + i * kThreads + member());
      const int column = Scheduler::block_column() + member() % Shared::kBScales * Spec::kScaleColumns;
      b_scales_ = tile.b_scales(projection_of(member(), Shared::kBScales), column, Spec::kScaleBlock);
    }
  }

  TW_DEVICE void load_k_tile(const Pipeline& pipeline, int k) const {
    pipeline.producer_acquire();
    const int stage = pipeline.stage();
    if constexpr (Spec::kGathersB) {
      a_.fetch(Shared::a(stage), k, args_.gemm.k);
      b_.fetch(Projections{Shared::b(stage, 0).data}, k, args_.gemm.k);
    } else {
      if (member() == 0) issue_tma(pipeline, k);
      if constexpr (kScattersA) scattered_.fetch(Shared::a(stage), args_.gemm, k);
    }
    if constexpr (Spec::kScaled) {
      TW_ROLLED
      for (int block = 0; block < Spec::kScaleBlocks; ++block) copy_scales(stage, block, k);
    }
  }

 private:
  using Projections = TmaTile<typename Spec::Operand, Spec::kProjections * Spec::kTileN>;
  static constexpr int kThreads = kScattersA ? kWarpgroupThreads : kWaveSize;
  static constexpr int kRowsEach = ceil_div(Spec::kTileM, kThreads);
  // Rows that lie in order need only one pointer, which spares registers.
  static constexpr int kScaleRowsKept = Spec::kGathersA ? kRowsEach : 1;
  static_assert(Spec::kProjections * Shared::kBScales <= kThreads);

  static TW_DEVICE int member() { return kScattersA ? thread_index() : lane_index(); }
  static TW_DEVICE int projection_of(int index, int each) { return Spec::kProjections > 1 && index >= each ? 1 : 0; }

  static TW_DEVICE void prefetch_weights(const HopperArgs& args, const TensorMap& map) {
    prefetch_map(map);
    if constexpr (Spec::kGrouping == kOneGroup) {
      const Tile tile(args.gemm, block_index() / kClusterBlocks);
      const int end = min(tile.end_k, tile.first_k + Spec::kStages * Spec::kTileK);
      const int own = Spec::kClusterM > 1 ? cluster_rank() * Spec::kTileN / 2 : Scheduler::block_column();
      for (int k = tile.first_k; k < end; k += Spec::kTileK) prefetch_box(map, k, tile.first_column + own, 0, 0);
    }
  }

  TW_DEVICE void issue_tma(const Pipeline& pipeline, int k) const {
    mbarrier_arrive_expecting(pipeline.full_barrier(),
                              (Spec::kGathersA ? 0 : Shared::ATile::kBytes) + Projections::kBytes);
    if constexpr (!Spec::kGathersA) {
      load_box<Spec::kClusterN>(Shared::a(pipeline.stage()), args_.a, pipeline.full_barrier(), k,
                                tile_.first_row + Scheduler::block_row(),
                                Spec::kGrouping == kSortedGroups ? 0 : tile_.expert);
    }
    TW_UNROLL
    for (int projection = 0; projection < Spec::kProjections; ++projection) {
      load_box<Spec::kClusterM>(Shared::b(pipeline.stage(), projection), projection == 0 ? args_.b : args_.up,
                                pipeline.full_barrier(), k, tile_.first_column + Scheduler::block_column(),
                                tile_.expert);
    }
  }

  TW_DEVICE void copy_scales(int stage, int block, int k) const {
    constexpr int kBytes = kSizeOf<fp32>;
    // A block past the end of K holds zeros, so any of its row's scales will do.
    const int k_block = min(k + block * Spec::kScaleBlock, args_.gemm.k - 1) / Spec::kScaleBlock;
    const ScaleView& scales = args_.gemm.a_scales;
    float* to = Shared::a_scales(stage, block);
    if constexpr (Spec::kGathersA) {
      TW_UNROLL
      for (int i = 0; i < kRowsEach; ++i) {
        const int row = i * kThreads + member();
        if (row < Spec::kTileM) cp_async<kBytes>(to + row, a_scales_[i] + k_block * scales.block_stride, kBytes);
      }
    } else {
      const float* from = a_scales_[0] + k_block * scales.block_stride;
      TW_ROLLED
      for (int row = member(); row < Spec::kTileM; row += kThreads, from += kThreads * scales.row_stride) {
        cp_async<kBytes>(to + row, from, Scheduler::block_row() + row < tile_.rows ? kBytes : 0);
      }
    }
    if (member() < Spec::kProjections * Shared::kBScales) {
      cp_async<kBytes>(Shared::b_scales(stage, block, 0) + member(), b_scales_ + k_block, kBytes);
    }
  }

  const HopperArgs& args_;
  const Tile& tile_;
  ScatteredRows<Spec> scattered_;
  Gather<typename Spec::In, typename Spec::Operand, Spec::kTileM, Spec::kAlign> a_;
  Gather<typename Spec::In, typename Spec::Operand, Projections::kRows, Spec::kAlign> b_;
  const float* a_scales_[kScaleRowsKept] = {};
  const float* b_scales_ = nullptr;
};

}  // namespace tw::gemm
