#pragma once

#include "templates/arch/cuda/wgmma_tiles.h"
#include "templates/common/memory.h"
#include "templates/common/wave.h"
#include "templates/gemm/hopper/args.h"
#include "templates/gemm/spec.h"
#include "templates/gemm/tile_scheduler.h"
#include "templates/pipeline/mbarrier.h"
#include "templates/pipeline/tma_tile.h"
#include "templates/pipeline/warp_specialization.h"

// out = a * transpose(b) on wgmma, persistent and warp-specialised. One producer warpgroup fills a pipeline of K tiles
// with TMA. One or two consumer warpgroups run the main loop and the epilogue, while it loads their next work tile.
//
// In order: Spec, tile scheduler, shared memory, producer, main loop, epilogue, and the kernel that joins them.
namespace tw::gemm {

template <class Given>
struct HopperSpec : CommonSpec<Given> {
  using Operand = typename Given::Operand;      // what wgmma multiplies: In, or fp16 if the producer must upcast
  static constexpr int kTileM = Given::kTileM;  // of one block
  static constexpr int kTileN = Given::kTileN;
  static constexpr int kTileK = kPanelRowBytes / kSizeOf<Operand>;
  static constexpr int kStages = Given::kStages;
  static constexpr int kEpilogueStages = Given::kEpilogueStages;  // of the TMA epilogue; 0 stores from registers
  static constexpr int kClusterM = Given::kClusterM;              // 2: each block loads half of b, and multicasts it
  static constexpr int kClusterN = Given::kClusterN;              // 2: likewise with a
  static constexpr bool kSwapAB = Given::kSwapAB;      // b is wgmma's A operand, so that a small M is wgmma's N
  static constexpr bool kGathersA = Given::kGathersA;  // TMA can't load it, so the producer's threads do
  static constexpr bool kGathersB = Given::kGathersB;
  static constexpr bool kSplitK = Given::kSplitK;                       // whether a launch may split K
  static constexpr int kProducerRegisters = Given::kProducerRegisters;  // for setmaxnreg

  static constexpr HopperBlockLayout kLayout{
      kTileM, kTileN, kTileK, kSwapAB, kStages, kEpilogueStages, Given::kScaleBlock};
  static constexpr int kWgmmaTiles = kLayout.wgmma_tiles();
  static constexpr int kScaleBlocks = kLayout.scale_blocks();
  static constexpr int kScaleColumns = kLayout.scale_columns();
  using Accumulator = WgmmaAccumulator<kLayout.wgmma_n()>;
  using Accumulators = Accumulator[kWgmmaTiles];

  // Where a consumer's wgmma tile `m` starts, in the rows of wgmma's A operand.
  static TW_DEVICE int wgmma_row(int consumer, int m) { return (consumer * kWgmmaTiles + m) * kWarpgroupRows; }

  static_assert(kLayout.wgmma_m() == kLayout.consumers() * kWgmmaTiles * kWarpgroupRows, "wgmma's M is 64");
  static_assert(kLayout.wgmma_n() % 8 == 0 && kLayout.wgmma_n() <= kMaxWgmmaColumns, "wgmma's N is 8, 16, ... 256");
  static_assert(kBlockThreads == hopper_threads(kLayout.consumers()));
  static_assert(kClusterBlocks == kClusterM * kClusterN && kClusterBlocks <= 2);
  static_assert((kClusterM == 1 || !kGathersB) && (kClusterN == 1 || !kGathersA), "only TMA can multicast");
  static_assert(kEpilogueStages == 0 || (!kSwapAB && kSizeOf<typename Given::Out> == 2));
};

// The tile scheduler of a persistent kernel: each cluster takes every `clusters`-th work tile, and its blocks
// partition that, one above the other or side by side.
template <class Spec>
struct PersistentTileScheduler {
  static constexpr int kRows = Spec::kTileM * Spec::kClusterM;
  using Tile = WorkTile<Spec::kGrouping, kRows, Spec::kTileN * Spec::kClusterN>;

  // Where this block's part of the cluster's tile starts. It may lie wholly outside the matrix.
  static TW_DEVICE int block_row() { return Spec::kClusterM > 1 ? cluster_rank() * Spec::kTileM : 0; }
  static TW_DEVICE int block_column() { return Spec::kClusterN > 1 ? cluster_rank() * Spec::kTileN : 0; }

  template <class Visit>
  static TW_DEVICE void for_each_tile(const Args& args, int clusters, const Visit& visit) {
    if constexpr (Spec::kGrouping != kMaskedGroups) {
      const int count = static_cast<int>(args.work_count());
      for (int work = block_index() / kClusterBlocks; work < count; work += clusters) {
        const Tile tile(args, work);
        if (!tile.empty()) visit(tile);
      }
    } else {
      // Only the tiles in use are dealt out. The empty ones recur with a period, which could leave most clusters idle.
      int work = block_index() / kClusterBlocks;
      for (int expert = 0; expert < args.experts; ++expert) {
        const int height = ceil_div(min(max(args.row_counts[expert], 0), args.m), kRows);
        const int count = height * args.column_tiles * args.splits.count;
        for (; work < count; work += clusters) {
          const int across = work / height;
          visit(Tile(args, expert * ceil_div(args.m, kRows) + work % height, across % args.column_tiles,
                     across / args.column_tiles));
        }
        work -= count;
      }
    }
  }
};

template <class Spec>
struct SharedStorage {
  using ATile = TmaTile<typename Spec::Operand, Spec::kTileM>;
  using BTile = TmaTile<typename Spec::Operand, Spec::kTileN>;
  using Pipeline = MbarrierPipeline<Spec::kLayout.barriers_offset(), Spec::kStages>;

  static TW_DEVICE ATile a(int stage) { return {shared_memory() + stage * (ATile::kBytes + BTile::kBytes)}; }
  static TW_DEVICE BTile b(int stage) { return {a(stage).data + ATile::kBytes}; }
  static TW_DEVICE float* a_scales(int stage, int block) {
    constexpr int kOffset = Spec::kLayout.scales_offset();
    constexpr int kPerBlock = Spec::kLayout.scales_per_block();
    return reinterpret_cast<float*>(shared_memory() + kOffset) + (stage * Spec::kScaleBlocks + block) * kPerBlock;
  }
  static TW_DEVICE float* b_scales(int stage, int block) { return a_scales(stage, block) + Spec::kTileM; }

  // One stage of the TMA epilogue: a wave's 16 rows, in boxes side by side, each swizzled as widely as it is long.
  struct OutTile {
    static constexpr int kBoxColumns = Spec::kLayout.out_box_columns();
    static constexpr int kBoxes = Spec::kTileN / kBoxColumns;
    static constexpr int kRowBytes = kBoxColumns * kSizeOf<typename Spec::Out>;
    static constexpr int kBoxBytes = kWaveRows * kRowBytes;

    TW_DEVICE char* box(int index) const { return data + index * kBoxBytes; }
    // Of `column` within the 16-byte chunk `chunk` of a row.
    TW_DEVICE char* at(int row, int chunk, int column) const {
      constexpr int kChunks = kRowBytes / kChunkBytes;
      const int swizzle = row * kRowBytes / kPanelRowBytes % kChunks;
      char* own = data + row * kRowBytes + column * kSizeOf<typename Spec::Out>;
      return own + chunk / kChunks * kBoxBytes + (chunk % kChunks ^ swizzle) * kChunkBytes;
    }

    char* data;
  };
  static TW_DEVICE OutTile out(int consumer_wave, int stage) {
    constexpr int kOffset = Spec::kLayout.out_offset();
    constexpr int kBytes = OutTile::kBoxes * OutTile::kBoxBytes;
    return {shared_memory() + kOffset + (consumer_wave * Spec::kEpilogueStages + stage) * kBytes};
  }
};

// Loads one work tile. A stage is always filled by the same wave, which can therefore wait for the rows that it gathers
// without holding up other stages.
template <class Spec>
class Producer {
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Shared = SharedStorage<Spec>;
  using Pipeline = typename Shared::Pipeline;

  static constexpr bool kUsesTma = !Spec::kGathersA || !Spec::kGathersB;
  static constexpr bool kGathers = Spec::kGathersA || Spec::kGathersB;

 public:
  // Only wgmma needs a fence after a copy, so a wave that copies nothing but scales never waits for them.
  static constexpr bool kAsyncCommit = Spec::kScaled && !kGathers;
  // The arrivals that fill a stage.
  static constexpr int kCommits = (kUsesTma ? 1 : 0) + (kAsyncCommit ? kWaveSize : kGathers ? 1 : 0);

  // Starts memory on the first weights while the previous kernel ends. What that one still writes reaches L2 anyway.
  static TW_DEVICE void prefetch(const HopperArgs& args) {
    if (thread_index() != kWaveSize) return;
    if constexpr (!Spec::kGathersA) prefetch_map(args.a);
    if constexpr (!Spec::kGathersB) prefetch_map(args.b);
    if constexpr (!Spec::kGathersB && Spec::kGrouping == kOneGroup) {
      const Tile tile(args.gemm, block_index() / kClusterBlocks);
      const int end = min(tile.end_k, tile.first_k + Spec::kStages * Spec::kTileK);
      const int own = Spec::kClusterM > 1 ? cluster_rank() * Spec::kTileN / 2 : Scheduler::block_column();
      for (int k = tile.first_k; k < end; k += Spec::kTileK) prefetch_box(args.b, k, tile.first_column + own, 0, 0);
    }
  }

  TW_DEVICE Producer(const HopperArgs& args, const Tile& tile) : args_(args), tile_(tile) {
    if constexpr (Spec::kGathersA) a_.aim([&](int row) { return tile.a_row(Scheduler::block_row() + row); });
    if constexpr (Spec::kGathersB) b_.aim([&](int column) { return tile.b_row(Scheduler::block_column() + column); });
    if constexpr (Spec::kScaled) {
      // Outside the matrix the scales are the edge's, whose outputs are never stored.
      TW_UNROLL
      for (int i = 0; i < kRowsPerLane; ++i) {
        input_rows_[i] = tile.input_row(min(Scheduler::block_row() + i * kWaveSize + lane_index(), tile.rows - 1));
      }
      b_scales_ = tile.b_scales(Scheduler::block_column() + lane_index() * Spec::kScaleColumns, Spec::kScaleBlock);
    }
  }

  TW_DEVICE void load_k_tile(const Pipeline& pipeline, int k) const {
    pipeline.producer_acquire();
    if constexpr (kUsesTma) {
      if (lane_index() == 0) issue_tma(pipeline, k);
    }
    if constexpr (Spec::kGathersA) a_.fetch(Shared::a(pipeline.stage()), k, args_.gemm.k);
    if constexpr (Spec::kGathersB) b_.fetch(Shared::b(pipeline.stage()), k, args_.gemm.k);
    if constexpr (Spec::kScaled) {
      TW_ROLLED
      for (int block = 0; block < Spec::kScaleBlocks; ++block) copy_scales(pipeline.stage(), block, k);
    }
    if constexpr (kAsyncCommit) {
      mbarrier_arrive_after_copies(pipeline.full_barrier());
    } else if constexpr (kGathers) {
      finish_copies();
      pipeline.producer_commit();
    }
  }

 private:
  static constexpr int kRowsPerLane = ceil_div(Spec::kTileM, kWaveSize);

  TW_DEVICE void issue_tma(const Pipeline& pipeline, int k) const {
    constexpr int kBytes =
        (Spec::kGathersA ? 0 : Shared::ATile::kBytes) + (Spec::kGathersB ? 0 : Shared::BTile::kBytes);
    mbarrier_arrive_expecting(pipeline.full_barrier(), kBytes);
    if constexpr (!Spec::kGathersA) {
      load_box<Spec::kClusterN>(Shared::a(pipeline.stage()), args_.a, pipeline, k,
                                tile_.first_row + Scheduler::block_row());
    }
    if constexpr (!Spec::kGathersB) {
      load_box<Spec::kClusterM>(Shared::b(pipeline.stage()), tile_.second ? args_.second_b : args_.b, pipeline, k,
                                tile_.first_column + Scheduler::block_column());
    }
  }

  template <int Multicast, IsTmaTile To>
  TW_DEVICE void load_box(To to, const TensorMap& map, const Pipeline& pipeline, int k, int first) const {
    if constexpr (Multicast == 1) {
      tma_load(to.data, map, pipeline.full_barrier(), k, first, tile_.expert, 0);
    } else {
      const int own = cluster_rank() * (To::kRows / Multicast);
      tma_multicast(to.from_row(own).data, map, pipeline.full_barrier(), k, first + own, tile_.expert, 0,
                    (1 << Multicast) - 1);
    }
  }

  TW_DEVICE void copy_scales(int stage, int block, int k) const {
    constexpr int kBytes = kSizeOf<fp32>;
    constexpr int kBScales = Spec::kLayout.b_scales();
    // A block past the end of K holds zeros, so any of its row's scales will do.
    const int k_block = min(k + block * Spec::kScaleBlock, args_.gemm.k - 1) / Spec::kScaleBlock;
    TW_UNROLL
    for (int i = 0; i < kRowsPerLane; ++i) {
      const int row = i * kWaveSize + lane_index();
      if (row >= Spec::kTileM) continue;
      cp_async<kBytes>(Shared::a_scales(stage, block) + row,
                       args_.gemm.a_scales.at(tile_.expert, input_rows_[i], k_block), kBytes);
    }
    if (lane_index() < kBScales)
      cp_async<kBytes>(Shared::b_scales(stage, block) + lane_index(), b_scales_ + k_block, kBytes);
  }

  const HopperArgs& args_;
  const Tile& tile_;
  Gather<typename Spec::In, typename Spec::Operand, Spec::kTileM, 1, Spec::kAlign> a_;
  Gather<typename Spec::In, typename Spec::Operand, Spec::kTileN, 1, Spec::kAlign> b_;
  int input_rows_[kRowsPerLane] = {};
  const float* b_scales_ = nullptr;
};

// Adds a work tile's K tiles to one consumer's accumulators.
template <class Spec>
class MainLoop {
  using Shared = SharedStorage<Spec>;
  using Pipeline = typename Shared::Pipeline;
  using Accumulator = typename Spec::Accumulator;
  using Accumulators = typename Spec::Accumulators;

 public:
  // 16-bit operands. A K tile's wgmmas start before those of the one before have finished.
  static TW_DEVICE void run(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    pin(acc);
    Pipeline previous = pipeline;
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      pipeline.consumer_wait();
      wgmma_fence();
      TW_UNROLL
      for (int m = 0; m < Spec::kWgmmaTiles; ++m) {
        start_mma<kPanelRowBytes>(acc[m], pipeline.stage(), Spec::wgmma_row(consumer, m), 0, true);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k_tile > 0) previous.consumer_release();
      previous = pipeline;
      pipeline.advance();
    }
    wgmma_wait<0>();
    previous.consumer_release();
    pin(acc);
  }

  // Block-scaled FP8, with two levels of accumulation. Each scale block's wgmmas start from zero, since it has scales
  // of its own and FP8 instructions keep few bits. One consumer promotes its result while the other multiplies.
  static TW_DEVICE void run_scaled(Accumulators& acc, Pipeline& pipeline, int k_tiles, int consumer) {
    constexpr int kBlockBytes = kPanelRowBytes / Spec::kScaleBlocks;
    constexpr int kParts = Spec::kScaleBlocks * Spec::kWgmmaTiles;
    Accumulator unscaled;
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile, pipeline.advance()) {
      pipeline.consumer_wait();
      TW_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int block = part / Spec::kWgmmaTiles;
        const int m = part % Spec::kWgmmaTiles;
        const int row = Spec::wgmma_row(consumer, m);
        pin_registers(unscaled.values);
        wgmma_fence();
        start_mma<kBlockBytes>(unscaled, pipeline.stage(), row, block * kBlockBytes, false);
        wgmma_commit();
        const Scales scales(pipeline.stage(), block, row);
        wgmma_wait<0>();
        pin_registers(unscaled.values);
        if (part == kParts - 1) pipeline.consumer_release();
        scales.promote(acc[m], unscaled);
      }
    }
  }

 private:
  // Over `Bytes` of K, from `first_byte` on.
  template <int Bytes>
  static TW_DEVICE void start_mma(Accumulator& acc, int stage, int row, int first_byte, bool accumulate) {
    if constexpr (Spec::kSwapAB) {
      start_wgmma<Bytes>(acc, k_major(Shared::b(stage).from_row(row)), k_major(Shared::a(stage)), first_byte,
                         accumulate);
    } else {
      start_wgmma<Bytes>(acc, k_major(Shared::a(stage).from_row(row)), k_major(Shared::b(stage)), first_byte,
                         accumulate);
    }
  }

  static TW_DEVICE void pin(Accumulators& acc) {
    TW_UNROLL
    for (Accumulator& each : acc) pin_registers(each.values);
  }

  // The scales of the rows and columns that this thread has of one accumulator.
  class Scales {
   public:
    TW_DEVICE Scales(int stage, int block, int row) {
      const float* a = Shared::a_scales(stage, block);
      const float* b = Shared::b_scales(stage, block);
      // A wave's 16 rows of b share one scale.
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        rows_[i] = Spec::kSwapAB ? b[(row + Accumulator::row(0)) / Spec::kScaleColumns] : a[row + Accumulator::row(i)];
      }
      TW_UNROLL
      for (int j = 0; j < kColumns; ++j) columns_[j] = Spec::kSwapAB ? a[Accumulator::column(j / 2) + j % 2] : b[j];
    }

    TW_DEVICE void promote(Accumulator& acc, const Accumulator& unscaled) const {
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        TW_UNROLL
        for (int j = 0; j < 2 * Accumulator::kRuns; ++j) {
          const float scale = rows_[i] * columns_[Spec::kSwapAB ? j : j / 2 * Accumulator::kRun / Spec::kScaleColumns];
          acc.pair(i, j / 2)[j % 2] += scale * unscaled.pair(i, j / 2)[j % 2];
        }
      }
    }

   private:
    static constexpr int kColumns = Spec::kSwapAB ? 2 * Accumulator::kRuns : Spec::kLayout.b_scales();
    float rows_[Accumulator::kRows];
    float columns_[kColumns];
  };
};

// Stores one consumer's accumulators.
template <class Spec>
class Epilogue {
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Accumulator = typename Spec::Accumulator;
  using Accumulators = typename Spec::Accumulators;
  using OutTile = typename SharedStorage<Spec>::OutTile;

 public:
  static TW_DEVICE void run(const Accumulators& acc, const Tile& tile, const HopperArgs& args, int consumer) {
    if (Spec::kSplitK && tile.is_split()) {
      store_from_registers<fp32>(acc, tile, args.gemm.n, consumer);
    } else if (!try_tma_store(acc, tile, args, consumer)) {
      store_from_registers<typename Spec::Out>(acc, tile, args.gemm.n, consumer);
    }
  }

  // Shared memory must outlive the stores that read it.
  static TW_DEVICE void finish() {
    if constexpr (Spec::kEpilogueStages > 0) {
      if (lane_index() == 0) tma_store_wait<0>();
    }
  }

 private:
  // The asynchronous TMA epilogue: a wave goes on to its next tile while TMA stores this one.
  static TW_DEVICE bool try_tma_store(const Accumulators& acc, const Tile& tile, const HopperArgs& args, int consumer) {
    if constexpr (Spec::kEpilogueStages == 0) {
      return false;
    } else {
      const int first_row =
          Scheduler::block_row() + Spec::wgmma_row(consumer, 0) + wave_index() % kWarpgroupWaves * kWaveRows;
      const int end_row = first_row + (Spec::kWgmmaTiles - 1) * kWarpgroupRows + kWaveRows;
      // A tensor map ends where the matrix does, but not where a masked expert's rows do.
      if (!args.tma_epilogue || (Spec::kGrouping != kOneGroup && end_row > tile.rows)) return false;
      TW_UNROLL
      for (int m = 0; m < Spec::kWgmmaTiles; ++m) {
        start_tma_store(acc[m], m % Spec::kEpilogueStages, args.out, tile.first_column + Scheduler::block_column(),
                        tile.first_row + first_row + m * kWarpgroupRows, tile.expert);
      }
      return true;
    }
  }

  static TW_DEVICE void start_tma_store(const Accumulator& acc, int stage, const TensorMap& map, int column, int row,
                                        int expert) {
    const OutTile out = SharedStorage<Spec>::out(wave_index() - kWarpgroupWaves, stage);
    if (lane_index() == 0) tma_store_wait<Spec::kEpilogueStages - 1>();
    wave_barrier();
    // A run of the accumulator is one chunk, and a thread's two rows have the same swizzle.
    TW_UNROLL
    for (int run = 0; run < Accumulator::kRuns; ++run) {
      char* to = out.at(Accumulator::row(0) % kWaveRows, run, Accumulator::column(0));
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        store_aligned<4>(to + i * kSwizzleRows * OutTile::kRowBytes,
                         {{acc.template rounded<typename Spec::Out>(i, run)}});
      }
    }
    fence_proxy_async();
    wave_barrier();
    if (lane_index() != 0) return;
    TW_UNROLL
    for (int box = 0; box < OutTile::kBoxes; ++box) {
      tma_store(out.box(box), map, column + box * OutTile::kBoxColumns, row, expert, 0);
    }
    tma_store_commit();
  }

  template <class Out>
  static TW_DEVICE void store_from_registers(const Accumulators& acc, const Tile& tile, int columns, int consumer) {
    const int first_column = tile.first_column + Scheduler::block_column();
    TW_UNROLL
    for (int m = 0; m < Spec::kWgmmaTiles; ++m) {
      const int wgmma_row = Spec::wgmma_row(consumer, m);
      if constexpr (Spec::kSwapAB) {
        store_transposed<Out>(acc[m], tile, first_column + wgmma_row, columns);
      } else {
        TW_UNROLL
        for (int i = 0; i < Accumulator::kRows; ++i) {
          char* row = tile.out_row(Scheduler::block_row() + wgmma_row + Accumulator::row(i));
          acc[m].template store_row<Out>(i, row + int64{first_column} * kSizeOf<Out>,
                                         row == nullptr ? 0 : columns - first_column);
        }
      }
    }
  }

  template <class Out>
  static TW_DEVICE void store_transposed(const Accumulator& acc, const Tile& tile, int first_column, int columns) {
    TW_UNROLL
    for (int j = 0; j < 2 * Accumulator::kRuns; ++j) {
      char* row = tile.out_row(Scheduler::block_row() + Accumulator::column(j / 2) + j % 2);
      if (row == nullptr) continue;
      TW_UNROLL
      for (int i = 0; i < Accumulator::kRows; ++i) {
        store_in_row<Out, 1>(row, first_column + Accumulator::row(i), columns, acc.pair(i, j / 2) + j % 2);
      }
    }
  }
};

template <class Given>
class HopperKernel {
 public:
  using Args = HopperArgs;
  static constexpr bool kCallsPdlWait = true;

  static TW_DEVICE void run(const Args& args) {
    constexpr int kReleases = kClusterBlocks * Spec::kLayout.consumers() * kWarpgroupWaves;
    Producer<Spec>::prefetch(args);
    run_warp_specialized<Spec::kProducerRegisters>([] { Pipeline::init(Producer<Spec>::kCommits, kReleases); },
                                                   [&](int wave) { produce(args, wave); },
                                                   [&](int consumer) { consume(args, consumer); });
  }

 private:
  using Spec = HopperSpec<Given>;
  using Scheduler = PersistentTileScheduler<Spec>;
  using Tile = typename Scheduler::Tile;
  using Pipeline = typename SharedStorage<Spec>::Pipeline;

  static TW_DEVICE void produce(const Args& args, int wave) {
    Pipeline pipeline;
    Scheduler::for_each_tile(args.gemm, args.clusters, [&](const Tile& tile) {
      const Producer<Spec> producer(args, tile);
      for (int k = tile.first_k; k < tile.end_k; k += Spec::kTileK, pipeline.advance()) {
        if (pipeline.stage() % kWarpgroupWaves == wave) producer.load_k_tile(pipeline, k);
      }
    });
    // PTX doesn't say what becomes of a copy, or of its arrival, if its thread ends first.
    if constexpr (Producer<Spec>::kAsyncCommit) finish_copies<false>();
    check_row_counts<Spec::kGrouping>(args.gemm, kWarpgroupThreads);
  }

  static TW_DEVICE void consume(const Args& args, int consumer) {
    Pipeline pipeline;
    Scheduler::for_each_tile(args.gemm, args.clusters, [&](const Tile& tile) {
      typename Spec::Accumulators acc;
      const int k_tiles = ceil_div(tile.end_k - tile.first_k, Spec::kTileK);
      if constexpr (Spec::kScaled) {
        MainLoop<Spec>::run_scaled(acc, pipeline, k_tiles, consumer);
      } else {
        MainLoop<Spec>::run(acc, pipeline, k_tiles, consumer);
      }
      Epilogue<Spec>::run(acc, tile, args, consumer);
    });
    Epilogue<Spec>::finish();
  }
};

}  // namespace tw::gemm
