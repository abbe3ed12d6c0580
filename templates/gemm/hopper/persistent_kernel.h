#pragma once

#include "templates/gemm/epilogue.h"
#include "templates/gemm/hopper/producer.h"
#include "templates/pipeline/warp_specialization.h"

// The hopper tier's GEMMs are persistent and warp-specialised. One producer warpgroup fills a pipeline of K tiles with
// TMA. One or two consumer warpgroups run the main loop and the epilogue, while it loads their next work tile.
namespace tw::gemm {

// A block's consumer warpgroups, as the epilogue's team. The producer is busy with the next tile, so their barrier is
// an mbarrier.
template <class Spec>
class Consumers {
 public:
  static constexpr int kThreads = kBlockThreads - kWarpgroupThreads;
  static constexpr int kPartialLoads = partial_loads(true);

  static TW_DEVICE void init() { mbarrier_init(mbarrier(), kThreads / kWaveSize); }
  static TW_DEVICE int member() { return thread_index() - kWarpgroupThreads; }
  static TW_DEVICE char* exchange() { return shared_memory() + kExchangeOffset; }

  TW_DEVICE void barrier() {
    wave_arrive(mbarrier());
    wait_for_phase(mbarrier(), phase_);
    phase_ ^= 1;
  }

 private:
  static constexpr int kExchangeOffset = Spec::kLayout.exchange_offset();
  static constexpr int kBarrierOffset = Spec::kLayout.consumer_barrier_offset();

  static TW_DEVICE uint64* mbarrier() { return reinterpret_cast<uint64*>(shared_memory() + kBarrierOffset); }

  int phase_ = 0;
};

template <class Spec, IsLoader Loader, class MainLoop, IsOutputs Outputs>
class PersistentKernel {
 public:
  using Args = typename Loader::Args;
  static constexpr bool kCallsPdlWait = true;

  static TW_DEVICE void run(const Args& args) {
    Producer<Spec, Loader>::prefetch(args);
    run_warp_specialized<Spec::kProducerRegisters>([] { init_barriers(); }, [&](int wave) { produce(args, wave); },
                                                   [&](int consumer) { consume(args, consumer); });
  }

 private:
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Pipeline = typename Loader::Pipeline;

  static TW_DEVICE void init_barriers() {
    constexpr int kReleases = kClusterBlocks * Spec::kLayout.consumers() * kWarpgroupWaves;
    Pipeline::init(Producer<Spec, Loader>::kCommits, kReleases);
    Consumers<Spec>::init();
  }

  static TW_DEVICE void produce(const Args& args, int wave) {
    Producer<Spec, Loader>::run(args, wave);
    check_row_counts<Spec::kGrouping>(args.gemm, kWarpgroupThreads);
  }

  static TW_DEVICE void consume(const Args& args, int consumer) {
    Pipeline pipeline;
    Consumers<Spec> consumers;
    Scheduler::for_each_tile(args.gemm, args.clusters, [&](const Tile& whole) {
      const Tile tile = Scheduler::block_part(whole);
      // A block with no outputs still passes the cluster's stages on.
      const bool has_outputs = kClusterBlocks == 1 || (!tile.empty() && tile.first_column < args.gemm.n);
      const Epilogue<Spec, Tile> epilogue(args.gemm, tile);
      if (has_outputs) epilogue.template prepare<Consumers<Spec>>();

      typename Spec::Accumulators acc;
      const int k_tiles = ceil_div(tile.end_k - tile.first_k, Spec::kTileK);
      MainLoop::accumulate(acc, pipeline, k_tiles, consumer);
      Outputs outputs(acc, consumer);
      if (has_outputs) epilogue.run(outputs, consumers, [&] { outputs.store(tile, args); });
    });
    Outputs::finish();
  }
};

}  // namespace tw::gemm
