#pragma once

#include "templates/common/fragment.h"
#include "templates/common/pipeline.h"
#include "templates/gemm/output_tile.h"

namespace tw {

// An operand as the matrix unit takes it. FP8 that it can't take is widened to fp16, as its even and its odd elements;
// both sides of a product are parted alike, so the sum is the same.
template <class T>
struct Factor {
  static constexpr bool kWidened = kIsFp8<T> && !(kHasFp8Mma && kSame<T, Mma::Fp8>);

  template <class Tile>
  TW_DEVICE void load(const Tile& tile, int first_row, int first_byte) {
    parts[0] = Mma::load(tile, first_row, first_byte);
    if constexpr (kWidened) {
      TW_UNROLL
      for (int i = 0; i < Mma::Operand::kCount; ++i) {
        parts[1].word[i] = fp8_pair_to_fp16<T>(parts[0].word[i]);
        parts[0].word[i] = fp8_pair_to_fp16<T>(parts[0].word[i] << 8);
      }
    }
  }

  // Clears all but `count` bytes of each row. A block of scales can be shorter than an operand.
  TW_DEVICE void keep(int first, int count) {
    if (Mma::depth_byte() >= first && Mma::depth_byte() < first + count) return;
    for (Mma::Operand& part : parts) part = {};
  }

  TW_DEVICE void multiply(Mma::Sum& sum, const Factor& right) const {
    if constexpr (kWidened) {
      Mma::multiply<fp16>(sum, parts[0], right.parts[0]);
      Mma::multiply<fp16>(sum, parts[1], right.parts[1]);
    } else {
      Mma::multiply<T>(sum, parts[0], right.parts[0]);
    }
  }

  Mma::Operand parts[kWidened ? 2 : 1];
};

// out = a * transpose(b) on the matrix unit. A block's waves share the operands of its tile and part its outputs.
template <class Spec>
class GemmMatrix {
 public:
  using Args = GemmArgs;

  static TW_DEVICE void run(const Args& args) {
    const Tile tile(args, work_of_block(args));
    if (tile.empty()) return;
    Copies copies(tile);
    Sums sums{};
    const int steps = ceil_div(tile.end_k - tile.first_k, Spec::kTileK);
    if constexpr (kIsFp8<T>) {
      const Scales scales(args, tile);
      run_pipeline<Spec::kStages>(steps, copies, [&](int step, int stage) {
        // Each block of K has scales of its own. Its sum starts from zero, since FP8 instructions keep few bits.
        constexpr int kSpan = min(Spec::kTileK, Spec::kBlock);
        for (int first = 0; first < Spec::kTileK && tile.first_k + step * Spec::kTileK + first < tile.end_k;
             first += kSpan) {
          const BlockScales block_scales = scales.read((tile.first_k + step * Spec::kTileK + first) / Spec::kBlock);
          Sums unscaled{};
          multiply<kSpan>(unscaled, stage, first);
          add_scaled(sums, unscaled, block_scales);
        }
      });
    } else {
      run_pipeline<Spec::kStages>(steps, copies, [&](int, int stage) { multiply<Spec::kTileK>(sums, stage, 0); });
    }
    tile.is_split() ? store<fp32>(args, tile, sums) : store<typename Spec::Out>(args, tile, sums);
  }

 private:
  using T = typename Spec::In;
  using Tile = OutputTile<Spec::kGrouping, Spec::kTileM, Spec::kTileN>;
  using CopyA = TileCopy<T, T, Spec::kTileM, Spec::kTileK, Spec::kAlign, Spec::kStages>;
  using CopyB = TileCopy<T, T, Spec::kTileN, Spec::kTileK, Spec::kAlign, Spec::kStages>;

  // A wave's share of the tile, in fragments.
  static constexpr int kDown = Spec::kTileM / Spec::kWavesM / kFragment;
  static constexpr int kAcross = Spec::kTileN / Spec::kWavesN / kFragment;
  using Sums = Mma::Sum[kDown][kAcross];

  static TW_DEVICE int fragment_row(int down) { return (wave_index() / Spec::kWavesN * kDown + down) * kFragment; }
  static TW_DEVICE int fragment_column(int across) {
    return (wave_index() % Spec::kWavesN * kAcross + across) * kFragment;
  }

  static TW_DEVICE char* a_tile(int stage) {
    return shared_memory() + stage * gemm_stage_bytes(Spec::kTileM, Spec::kTileN, Spec::kTileK * kSizeOf<T>);
  }
  static TW_DEVICE char* b_tile(int stage) { return a_tile(stage) + CopyA::kBytes; }

  class Copies {
   public:
    TW_DEVICE explicit Copies(const Tile& tile) : first_(tile.first_k), k_(tile.end_k) {
      a_.aim([&](int row) { return tile.a_row(row); });
      b_.aim([&](int column) { return tile.b_row(column); });
    }
    TW_DEVICE void fetch(int step, int stage) {
      a_.fetch(a_tile(stage), first_ + step * Spec::kTileK, k_);
      b_.fetch(b_tile(stage), first_ + step * Spec::kTileK, k_);
    }
    TW_DEVICE void deposit(int stage) const {
      a_.deposit(a_tile(stage));
      b_.deposit(b_tile(stage));
    }

   private:
    CopyA a_;
    CopyB b_;
    int first_, k_;
  };

  // A fragment's 16 columns lie within one block of b's scales.
  struct BlockScales {
    float a[kDown][Mma::kRows];
    float b[kAcross];
  };

  class Scales {
   public:
    TW_DEVICE Scales(const Args& args, const Tile& tile) : args_(args) {
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) {
        TW_UNROLL
        for (int i = 0; i < Mma::kRows; ++i) a_[down][i] = tile.a_scales(fragment_row(down) + Mma::row(i));
      }
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across)
        b_[across] = tile.b_scales(fragment_column(across), Spec::kBlock);
    }

    TW_DEVICE BlockScales read(int block) const {
      BlockScales scales;
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) {
        TW_UNROLL
        for (int i = 0; i < Mma::kRows; ++i) scales.a[down][i] = a_[down][i][block * args_.a_scales.block_stride];
      }
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) scales.b[across] = b_[across][block];
      return scales;
    }

   private:
    const Args& args_;
    const float* a_[kDown][Mma::kRows];
    const float* b_[kAcross];
  };

  // Adds the products over `Count` elements of K, from element `first` of the stage.
  template <int Count>
  static TW_DEVICE void multiply(Sums& sums, int stage, int first) {
    using Shared = typename CopyA::Tile;
    TW_UNROLL
    for (int offset = 0; offset < Count * kSizeOf<T>; offset += Mma::kDepthBytes) {
      const int byte = (first * kSizeOf<T> + offset) & -Mma::kDepthBytes;
      Factor<T> b[kAcross];
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        b[across].load(Shared{b_tile(stage)}, fragment_column(across), byte);
      }
      TW_UNROLL
      for (int down = 0; down < kDown; ++down) {
        Factor<T> a;
        a.load(Shared{a_tile(stage)}, fragment_row(down), byte);
        if constexpr (Count * kSizeOf<T> < Mma::kDepthBytes) a.keep(first % Mma::kDepthBytes, Count);
        TW_UNROLL
        for (int across = 0; across < kAcross; ++across) a.multiply(sums[down][across], b[across]);
      }
    }
  }

  static TW_DEVICE void add_scaled(Sums& sums, const Sums& unscaled, const BlockScales& scales) {
    TW_UNROLL
    for (int down = 0; down < kDown; ++down) {
      TW_UNROLL
      for (int across = 0; across < kAcross; ++across) {
        for_each_element([&](int i, int j) {
          sums[down][across].at[i][j] += scales.a[down][i] * scales.b[across] * unscaled[down][across].at[i][j];
        });
      }
    }
  }

  template <class Out>
  static TW_DEVICE void store(const Args& args, const Tile& tile, const Sums& sums) {
    TW_UNROLL
    for (int down = 0; down < kDown; ++down) {
      TW_UNROLL
      for (int i = 0; i < Mma::kRows; ++i) {
        char* row = tile.out_row(fragment_row(down) + Mma::row(i));
        if (row == nullptr) continue;
        TW_UNROLL
        for (int across = 0; across < kAcross; ++across) {
          store_fragment_row<Out>(row, tile.first_column + fragment_column(across), args.n, sums[down][across].at[i]);
        }
      }
    }
  }
};

}  // namespace tw
