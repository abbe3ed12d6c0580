#pragma once

#include "templates/common/report.h"
#include "templates/common/wave.h"
#include "templates/gemm/args.h"

namespace tw::gemm {

// Lists rows by their expert, with a counting sort in one block, and cuts the list into tiles. The order within an
// expert varies from run to run, which no result depends on.
template <class Given>
class SortRowsKernel {
 public:
  using Args = SortRowsArgs;

  static TW_DEVICE void run(const Args& args) {
    for (int expert = thread_index(); expert < args.experts; expert += kBlockThreads) counter(expert) = 0;
    block_barrier();
    for_each_row(args, [&](int, int expert) { atomic_add(&counter(expert), 1); });
    block_barrier();
    const Amount total = place_experts(args);
    for_each_row(args, [&](int row, int expert) { args.sorted.rows[atomic_add(&counter(expert), 1)] = row; });
    for (int tile = total.tiles + thread_index(); tile < args.row_tiles; tile += kBlockThreads) {
      write_tile(args, tile, 0, 0, 0);
    }
    if (thread_index() == 0) *args.sorted.used_rows = total.rows;
  }

 private:
  struct Amount {
    int rows, tiles;

    TW_DEVICE Amount operator+(const Amount& other) const { return {rows + other.rows, tiles + other.tiles}; }
  };

  static TW_DEVICE int* wave_total(int wave) { return reinterpret_cast<int*>(shared_memory()) + 2 * wave; }
  static TW_DEVICE int& counter(int expert) { return wave_total(kBlockWaves)[expert]; }

  template <class Visit>
  static TW_DEVICE void for_each_row(const Args& args, const Visit& visit) {
    for (int row = thread_index(); row < args.rows; row += kBlockThreads) {
      const int id = args.expert_ids[row / args.ids_per_run * args.id_stride + row % args.ids_per_run];
      if (id >= args.first_expert && id - args.first_expert < args.experts) {
        visit(row, id - args.first_expert);
      } else if (id < kPaddingIndex || id >= args.all_experts) {
        report(args.bad_indices, BadIndex::expert_id);
      }
    }
  }

  static TW_DEVICE void write_tile(const Args& args, int index, int expert, int first_row, int rows) {
    RowTile& tile = args.sorted.tiles[index];
    tile.expert = expert;
    tile.first_row = first_row;
    tile.rows = rows;
  }

  // Turns each count into the place of the expert's first row, and writes its tiles.
  static TW_DEVICE Amount place_experts(const Args& args) {
    Amount total{};
    for (int first = 0; first < args.experts; first += kBlockThreads) {
      const int expert = first + thread_index();
      const int rows = expert < args.experts ? counter(expert) : 0;
      const Amount start = exclusive_scan({rows, ceil_div(rows, args.tile_rows)}, total);
      if (expert < args.experts) counter(expert) = start.rows;
      for (int row = 0, tile = start.tiles; row < rows; row += args.tile_rows, ++tile) {
        write_tile(args, tile, expert, start.rows + row, min(rows - row, args.tile_rows));
      }
      block_barrier();
    }
    return total;
  }

  // Adds every thread's amount to `total`, and returns what it was before this thread's.
  static TW_DEVICE Amount exclusive_scan(Amount own, Amount& total) {
    Amount before = total;
    Amount sum = own;  // over a group of lanes that doubles each round
    for (int mask = 1; mask < kWaveSize; mask *= 2) {
      const auto exchange = [&](int value) { return static_cast<int>(shuffle_xor(static_cast<uint32>(value), mask)); };
      const Amount other{exchange(sum.rows), exchange(sum.tiles)};
      if ((lane_index() & mask) != 0) before = before + other;
      sum = sum + other;
    }
    if (lane_index() == 0) {
      wave_total(wave_index())[0] = sum.rows;
      wave_total(wave_index())[1] = sum.tiles;
    }
    block_barrier();
    for (int wave = 0; wave < kBlockWaves; ++wave) {
      const Amount each{wave_total(wave)[0], wave_total(wave)[1]};
      if (wave < wave_index()) before = before + each;
      total = total + each;
    }
    return before;
  }
};

}  // namespace tw::gemm
