#pragma once

#include "templates/common/tensor_map.h"
#include "templates/gemm/hopper/tile_scheduler.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"

// How the operands of a GEMM reach shared memory, on the hopper tier.
namespace tw::gemm {

// The whole producer warpgroup copies a tile of a whose rows are scattered, eight threads to a row.
template <class Spec>
class ScatteredRows {
 public:
  // `input_row(r)` is the row of a that row r of the tile comes from, or negative for a row of zeros.
  template <class InputRow>
  TW_DEVICE void aim(const InputRow& input_row) {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) rows_[pass] = input_row(pass * kPassRows + own_row());
  }

  TW_DEVICE void fetch(TmaTile<typename Spec::In, Spec::kTileM> tile, const Args& args, int k) const {
    if (own_row() >= Spec::kTileM) return;
    const int chunk = thread_index() % kRowChunks;
    const int first = k + chunk * (kChunkBytes / kSizeOf<typename Spec::In>);
    const char* from = args.a.data + int64{first} * kSizeOf<typename Spec::In>;
    char* to = tile.data + panel_bytes(own_row()) + (chunk ^ own_row() % kSwizzleRows) * kChunkBytes;
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      cp_async<kChunkBytes>(to + panel_bytes(pass * kPassRows), from + rows_[pass] * args.a.row_stride,
                            rows_[pass] >= 0 && first < args.k ? kChunkBytes : 0);
    }
  }

 private:
  static constexpr int kRowChunks = kPanelRowBytes / kChunkBytes;
  static constexpr int kPassRows = kWarpgroupThreads / kRowChunks;
  static constexpr int kPasses = ceil_div(Spec::kTileM, kPassRows);

  static TW_DEVICE int own_row() { return thread_index() / kRowChunks; }

  int rows_[kPasses];
};

// With `Multicast` blocks, each loads its share of the rows for all of them.
template <int Multicast, IsTmaTile To>
TW_DEVICE void load_box(To to, const TensorMap& map, uint64* barrier, int k, int first, int group) {
  if constexpr (Multicast == 1) {
    tma_load(to.data, map, barrier, k, first, group, 0);
  } else {
    const int own = cluster_rank() * (To::kRows / Multicast);
    tma_multicast(to.from_row(own).data, map, barrier, k, first + own, group, 0, (1 << Multicast) - 1);
  }
}

// Made for each work tile, it starts the loads of that tile's stages.
template <class Loader>
concept IsLoader = requires(const Loader loader, typename Loader::Args args, typename Loader::Pipeline pipeline) {
  Loader::kScattersA;     // it has ScatteredRows, so all four waves fill each stage
  Loader::kGathers;       // a stage's wave copies all of it, with no TMA
  Loader::kCopiesScales;  // by cp_async
  Loader::prefetch(args);
  loader.load_k_tile(pipeline, /*k=*/0);
};

// The producer warpgroup. wgmma may read what a thread has copied only after that thread has waited and fenced.
template <class Spec, IsLoader Loader>
class Producer {
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Args = typename Loader::Args;
  using Pipeline = typename Loader::Pipeline;

 public:
  // The arrivals that fill a stage: TMA's, and those of the waves or lanes that copy.
  static constexpr int kCommits = Loader::kGathers ? 1
                                                   : 1 + (Loader::kScattersA      ? kWarpgroupWaves
                                                          : Loader::kCopiesScales ? kWaveSize
                                                                                  : 0);

  // Starts memory on the first weights while the previous kernel ends. What that one still writes reaches L2 anyway.
  static TW_DEVICE void prefetch(const Args& args) {
    if (thread_index() == kWaveSize) Loader::prefetch(args);
  }

  static TW_DEVICE void run(const Args& args, int wave) {
    if constexpr (Loader::kScattersA) {
      run_together(args);
    } else {
      run_in_turns(args, wave);
    }
  }

 private:
  // Calls `visit(loader, pipeline, k)` for each stage in turn.
  template <class Visit>
  static TW_DEVICE void for_each_k_tile(const Args& args, const Visit& visit) {
    Pipeline pipeline;
    Scheduler::for_each_tile(args.gemm, args.clusters, [&](const Tile& tile) {
      const Loader loader(args, tile);
      for (int k = tile.first_k; k < tile.end_k; k += Spec::kTileK, pipeline.advance()) visit(loader, pipeline, k);
    });
  }

  // A stage is always filled by the same wave, which can therefore wait for what it gathers without holding up other
  // stages. Scales are not for wgmma, so a wave that copies nothing else never waits.
  static TW_DEVICE void run_in_turns(const Args& args, int wave) {
    for_each_k_tile(args, [&](const Loader& loader, const Pipeline& pipeline, int k) {
      if (pipeline.stage() % kWarpgroupWaves != wave) return;
      loader.load_k_tile(pipeline, k);
      if constexpr (Loader::kGathers) {
        finish_copies();
        pipeline.producer_commit();
      } else if constexpr (Loader::kCopiesScales) {
        mbarrier_arrive_after_copies(pipeline.full_barrier());
      }
    });
    // PTX doesn't say what becomes of a copy, or of its arrival, if its thread ends first.
    if constexpr (Loader::kCopiesScales && !Loader::kGathers) finish_copies<false>();
  }

  // All four waves fill each stage, and commit it kLag stages later, when its copies have long landed. A consumer
  // releases a stage only once it has the next, so two stages must stay out of the lag.
  static TW_DEVICE void run_together(const Args& args) {
    constexpr int kLag = (Spec::kStages - 1) / 2;
    static_assert(kLag <= Spec::kStages - 2);
    Pipeline landed;
    int in_flight = 0;
    const auto commit_oldest = [&] {
      landed.producer_commit();
      landed.advance();
    };
    for_each_k_tile(args, [&](const Loader& loader, const Pipeline& pipeline, int k) {
      loader.load_k_tile(pipeline, k);
      cp_async_commit();
      if (in_flight < kLag) {
        ++in_flight;
        return;
      }
      cp_async_wait<kLag>();
      fence_proxy_async();
      commit_oldest();
    });
    finish_copies();
    for (; in_flight > 0; --in_flight) commit_oldest();
  }
};

}  // namespace tw::gemm
