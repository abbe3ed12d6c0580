#pragma once

#include "templates/common/memory.h"
#include "templates/common/wave.h"
#include "templates/gemm/spec.h"
#include "templates/gemm/tile_scheduler.h"

namespace tw::gemm {

template <class Given>
struct PortableSpec : CommonSpec<Given> {
  static constexpr int kRows = Given::kRows;  // of one wave's outputs; a block's waves lie side by side
  static constexpr int kColumns = Given::kColumns;

  static_assert(Given::kScaleBlock % kColumns == 0, "a wave's columns share one scale");
};

// out = a * transpose(b) with plain FMA. A wave's lanes partition K, and the epilogue adds up their accumulators.
template <class Given>
class PortableKernel {
 public:
  using Args = gemm::Args;

  static TW_DEVICE void run(const Args& args) {
    check_row_counts<Spec::kGrouping>(args, kBlockThreads);
    const Tile tile(args, work_of_block(args));
    if (tile.empty()) return;
    const int wave_column = wave_index() * kColumns;
    float acc[kRows][kColumns] = {};
    for (int first = lane_index() * kRun; first < args.k; first += kWaveSize * kRun) {
      float b[kColumns][kRun];
      TW_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        load_from_row<T, Spec::kAlign>(b[column], tile.b_row(wave_column + column), first, args.k);
      }
      TW_UNROLL
      for (int row = 0; row < kRows; ++row) {
        float a[kRun];
        load_from_row<T, Spec::kAlign>(a, tile.a_row(row), first, args.k);
        const float scale = scale_of(args, tile, row, wave_column, first);
        TW_UNROLL
        for (int column = 0; column < kColumns; ++column) acc[row][column] += scale * dot(a, b[column]);
      }
    }
    epilogue(args, tile, wave_column, acc);
  }

 private:
  using Spec = PortableSpec<Given>;
  using T = typename Spec::In;
  static constexpr int kRows = Spec::kRows;
  static constexpr int kColumns = Spec::kColumns;
  static constexpr int kRun = 8;
  using Tile = WorkTile<Spec::kGrouping, kRows, kColumns * kBlockWaves>;

  static TW_DEVICE float dot(const float (&a)[kRun], const float (&b)[kRun]) {
    float sum = 0;
    TW_UNROLL
    for (int i = 0; i < kRun; ++i) sum += a[i] * b[i];
    return sum;
  }

  // A run of K, and a wave's columns, lie within one scale block.
  static TW_DEVICE float scale_of(const Args& args, const Tile& tile, int row, int column, int first) {
    if constexpr (Spec::kScaled) {
      const int block = first / Spec::kScaleBlock;
      return tile.a_scales(row)[block * args.a_scales.block_stride] * tile.b_scales(column, Spec::kScaleBlock)[block];
    } else {
      return 1;
    }
  }

  static TW_DEVICE void epilogue(const Args& args, const Tile& tile, int wave_column, float (&acc)[kRows][kColumns]) {
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (row >= tile.rows) continue;
      TW_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const float sum = wave_sum(acc[row][column]);
        if (lane_index() != 0) continue;
        store_in_row<typename Spec::Out, 1>(tile.out_row(row), tile.first_column + wave_column + column, args.n, &sum);
      }
    }
  }
};

}  // namespace tw::gemm
