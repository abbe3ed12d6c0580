#pragma once

#include "templates/gemm/hopper/producer.h"
#include "templates/gemm/hopper_packed/spec.h"

namespace tw::gemm {

// Starts the loads of one work tile's stages. The weights stay packed. TMA gives zeros past N and K, and an element of
// 0 with a scale of 0 bits is a weight of 0 in every format.
template <class Spec>
class PackedTileLoader {
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Shared = PackedStorage<Spec>;

 public:
  // See IsLoader.
  using Args = HopperPackedArgs;
  using Pipeline = typename Shared::Pipeline;
  static constexpr bool kScattersA = Spec::kGathersA;
  static constexpr bool kGathers = false;
  static constexpr bool kCopiesScales = false;

  static TW_DEVICE void prefetch(const Args& args) {
    if constexpr (!kScattersA) prefetch_map(args.a);
    if constexpr (Spec::kGrouping == kOneGroup) {
      const Tile tile(args.gemm, block_index() / kClusterBlocks);
      const int end = min(tile.end_k, tile.first_k + Spec::kStages * Spec::kTileK);
      for (int k = tile.first_k; k < end; k += Spec::kTileK) {
        for_each_box(args, tile, k, 0,
                     [](char* /*to*/, const TensorMap& map, auto... corner) { prefetch_box(map, corner...); });
      }
    } else {
      // Only the previous kernel knows which experts have rows.
      for_each_map(args, [](const TensorMap& map) { prefetch_map(map); });
    }
  }

  TW_DEVICE PackedTileLoader(const Args& args, const Tile& tile) : args_(args), tile_(tile) {
    if constexpr (kScattersA) scattered_.aim([&](int row) { return row < tile.rows ? tile.input_row(row) : -1; });
  }

  TW_DEVICE void load_k_tile(const Pipeline& pipeline, int k) const {
    pipeline.producer_acquire();
    if ((kScattersA ? thread_index() : lane_index()) == 0) issue_tma(pipeline, k);
    if constexpr (kScattersA) {
      for_each_panel_of_a(pipeline.stage(), k, [&](APanel to, int first) { scattered_.fetch(to, args_.gemm, first); });
    }
  }

 private:
  using APanel = typename Shared::APanel;

  TW_DEVICE void issue_tma(const Pipeline& pipeline, int k) const {
    constexpr int kWeightBytes = Spec::kProjections * Spec::kLayout.weight_bytes();
    uint64* barrier = pipeline.full_barrier();
    mbarrier_arrive_expecting(barrier, kWeightBytes + (kScattersA ? 0 : Shared::ATile::kBytes));
    for_each_box(args_, tile_, k, pipeline.stage(),
                 [&](char* to, const TensorMap& map, auto... corner) { tma_load(to, map, barrier, corner...); });
    if constexpr (!kScattersA) {
      const int expert = Spec::kGrouping == kSortedGroups ? 0 : tile_.expert;
      for_each_panel_of_a(pipeline.stage(), k, [&](APanel to, int first) {
        load_box<Spec::kClusterN>(to, args_.a, barrier, first, tile_.first_row, expert);
      });
    }
  }

  template <class Visit>
  static TW_DEVICE void for_each_panel_of_a(int stage, int k, const Visit& visit) {
    TW_UNROLL
    for (int panel = 0; panel < Shared::ATile::kPanels; ++panel) {
      visit(APanel{Shared::a(stage).from_panel(panel).data}, k + panel * APanel::kPanelColumns);
    }
  }

  // Calls `visit(place in the stage, map, the four coordinates)` for each box of the weights' K tile.
  template <class Visit>
  static TW_DEVICE void for_each_box(const Args& args, const Tile& tile, int k, int stage, const Visit& visit) {
    constexpr int kGroup = Spec::kWeights.group;
    const int panel = (tile.first_column + Scheduler::block_column()) / kPanelRows;
    const int line = k / kPackedStep * kStepLines;
    const int scale = k / kGroup * kPanelRows;
    TW_UNROLL
    for (int projection = 0; projection < Spec::kProjections; ++projection) {
      const PackedMaps& maps = args.weights[projection];
      visit(Shared::elements(stage, projection), maps.elements, 0, line, panel, tile.expert);
      visit(Shared::scales(stage, projection), maps.scales, scale, panel, tile.expert, 0);
      if constexpr (Spec::kWeights.zeros)
        visit(Shared::zeros(stage, projection), maps.zeros, scale, panel, tile.expert, 0);
    }
  }

  template <class Visit>
  static TW_DEVICE void for_each_map(const Args& args, const Visit& visit) {
    TW_UNROLL
    for (int projection = 0; projection < Spec::kProjections; ++projection) {
      visit(args.weights[projection].elements);
      visit(args.weights[projection].scales);
      if constexpr (Spec::kWeights.zeros) visit(args.weights[projection].zeros);
    }
  }

  const Args& args_;
  const Tile& tile_;
  ScatteredRows<Spec> scattered_;
};

}  // namespace tw::gemm
