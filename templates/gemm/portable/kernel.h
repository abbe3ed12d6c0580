#pragma once

#include "templates/common/memory.h"
#include "templates/common/wave.h"
#include "templates/gemm/epilogue.h"
#include "templates/gemm/portable/args.h"
#include "templates/gemm/portable/weights.h"
#include "templates/gemm/spec.h"
#include "templates/gemm/tile_scheduler.h"

namespace tw::gemm {

template <class Given>
struct PortableSpec : CommonSpec<Given> {
  static constexpr int kRows = Given::kRows;  // of one lane's outputs; a block's waves lie side by side
  static constexpr int kColumns = Given::kColumns;

  static constexpr PortableLayout kLayout{CommonSpec<Given>::kWeights, kColumns};
  static constexpr int kTileM = kRows;
  static constexpr int kTileN = kLayout.tile_n(kBlockWaves, Given::kOutBlock);

  static_assert(Given::kScaleBlock % kColumns == 0, "a lane's columns share one scale");
};

// out = a * transpose(b) with plain FMA. A wave's lanes partition K, and leave their sums in shared memory for the
// epilogue.
template <class Given>
class PortableKernel {
 public:
  using Args = gemm::Args;

  static TW_DEVICE void run(const Args& args) {
    check_row_counts<Spec::kGrouping>(args, kBlockThreads);
    const Tile tile(args, work_of_block(args));
    if (tile.empty()) return;
    const int own = wave_index() * kWaveColumns + lane_index() % kLanesAcross * kColumns;
    TW_ROLLED
    for (int first = own; first < kRowSums; first += kBlockWaves * kWaveColumns) {
      float acc[kRows][kColumns] = {};
      multiply(acc, args, tile, Spec::kProjections == 1 ? 0 : first / kTileN, first % kTileN);
      add_up_lanes(acc, tile.rows, first);
    }
    block_barrier();
    const auto sums_at = [&](int /*split*/, int row, int projection, int column) {
      return sums(row) + projection * kTileN + (column - tile.first_column);
    };
    Epilogue<Spec, Tile>(args, tile).template finish_from_memory<WholeBlock>(tile.first_column, 1, sums_at);
  }

 private:
  using Spec = PortableSpec<Given>;
  using T = typename Spec::In;
  static constexpr int kRows = Spec::kRows;
  static constexpr int kColumns = Spec::kColumns;
  static constexpr int kWaveColumns = Spec::kLayout.wave_columns();
  static constexpr int kLanesAcross = Spec::kLayout.lanes_across();
  static constexpr int kRun = kPortableRun;
  static constexpr int kSpan = Spec::kLayout.span();
  static constexpr int kTileK = Spec::kLayout.tile_k(kWaveSize);
  // A taller tile is often mostly empty, which is worth a branch for each pair of rows.
  static constexpr int kMaxUnskippedRows = 8;
  static constexpr int kTileN = Spec::kTileN;
  static constexpr int kRowSums = Spec::kProjections * kTileN;
  using Tile = WorkTile<Spec::kGrouping, kRows, kTileN>;

  static TW_DEVICE float* sums(int row) { return reinterpret_cast<float*>(shared_memory()) + row * kRowSums; }

  static TW_DEVICE void multiply(float (&acc)[kRows][kColumns], const Args& args, const Tile& tile, int projection,
                                 int column) {
    WeightReader<Spec, Tile> weights(args, tile, projection, column);
    for (int first = lane_index() / kLanesAcross * kSpan; first < args.k; first = next_run(first)) {
      float b[kColumns][kRun];
      weights.read(b, first);
      TW_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (kRows > kMaxUnskippedRows && row % 2 == 0 && row >= tile.rows) break;
        float a[kRun];
        load_from_row<T, Spec::kAlign>(a, tile.a_row(row), first, args.k);
        TW_UNROLL
        for (int i = 0; i < kColumns; ++i) acc[row][i] += weights.scale(row, i, first) * dot(a, b[i]);
      }
    }
  }

  // From the end of its span, a lane steps over those of the others.
  static TW_DEVICE int next_run(int first) {
    const bool ends_span = kSpan == kRun || (first + kRun) % kSpan == 0;
    return first + (ends_span ? kRun + kTileK - kSpan : kRun);
  }

  static TW_DEVICE float dot(const float (&a)[kRun], const float (&b)[kRun]) {
    float sum = 0;
    TW_UNROLL
    for (int i = 0; i < kRun; ++i) sum += a[i] * b[i];
    return sum;
  }

  static TW_DEVICE void add_up_lanes(const float (&acc)[kRows][kColumns], int rows, int first) {
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (row >= rows) continue;
      TW_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const float sum = wave_sum<kLanesAcross>(acc[row][column]);
        if (lane_index() < kLanesAcross) sums(row)[first + column] = sum;
      }
    }
  }
};

}  // namespace tw::gemm
