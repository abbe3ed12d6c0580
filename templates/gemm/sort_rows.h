#pragma once

#include "templates/common/report.h"
#include "templates/common/wave.h"
#include "templates/gemm/sort_args.h"

namespace tw::gemm {

// Lists rows by their expert, with a counting sort, and cuts the list into tiles. A block sorts one chunk of the rows.
// The order within an expert varies from run to run, which no result depends on.
class RowSorter {
 public:
  // If there is no other chunk, this finishes the sort.
  static TW_DEVICE void count_chunk(const ChunkedSortArgs& args, int chunk) {
    for_each_expert(args, [](int expert) { counter(expert) = 0; });
    block_barrier();
    for_each_row(args, chunk, args.sort.bad_indices, [](int, int expert) { atomic_add(&counter(expert), 1); });
    block_barrier();
    if (args.chunks == 1) return place(args, 0, [](int expert) { return Share{0, counter(expert), counter(expert)}; });
    for_each_expert(args, [&](int expert) { args.count(chunk, expert) = counter(expert); });
  }

  // In a later launch than count_chunk.
  static TW_DEVICE void place_chunk(const ChunkedSortArgs& args, int chunk) {
    place(args, chunk, [&](int expert) {
      Share share{};
      TW_UNROLL
      for (int each = 0; each < kMaxSortChunks; ++each) {
        const int rows = each < args.chunks ? args.count(each, expert) : 0;
        share.earlier += each < chunk ? rows : 0;
        share.own += each == chunk ? rows : 0;
        share.all += rows;
      }
      return share;
    });
  }

 private:
  static_assert(kBlockThreads <= kSortThreads, "shared memory has totals for so many waves");

  // An expert's rows: in the chunks before this one, in this one, and in all.
  struct Share {
    int earlier, own, all;
  };

  struct Amount {
    int rows, tiles;

    TW_DEVICE Amount operator+(const Amount& other) const { return {rows + other.rows, tiles + other.tiles}; }
  };

  static TW_DEVICE int* wave_total(int wave) { return reinterpret_cast<int*>(shared_memory()) + 2 * wave; }
  static TW_DEVICE int& counter(int expert) { return wave_total(kBlockWaves)[expert]; }

  template <class Visit>
  static TW_DEVICE void for_each_expert(const ChunkedSortArgs& args, const Visit& visit) {
    for (int expert = thread_index(); expert < args.sort.experts; expert += kBlockThreads) visit(expert);
  }

  template <class Visit>
  static TW_DEVICE void for_each_row(const ChunkedSortArgs& args, int chunk, BadIndexCounts* bad_indices,
                                     const Visit& visit) {
    // Loads don't pass an atomic, so several go first.
    constexpr int kInFlight = 4;
    const SortRowsArgs& sort = args.sort;
    const int end = min((chunk + 1) * args.chunk_rows, sort.rows);
    for (int first = chunk * args.chunk_rows + thread_index(); first < end; first += kInFlight * kBlockThreads) {
      int ids[kInFlight];
      TW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int row = first + i * kBlockThreads;
        ids[i] = row < end ? sort.expert_id(row) : kPaddingIndex;
      }
      TW_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (ids[i] >= sort.first_expert && ids[i] - sort.first_expert < sort.experts) {
          visit(first + i * kBlockThreads, ids[i] - sort.first_expert);
        } else if (ids[i] < kPaddingIndex || ids[i] >= sort.all_experts) {
          report(bad_indices, BadIndex::expert_id);
        }
      }
    }
  }

  template <class ShareOf>
  static TW_DEVICE void place(const ChunkedSortArgs& args, int chunk, const ShareOf& share_of) {
    const SortRowsArgs& sort = args.sort;
    Amount total{};
    for (int first = 0; first < sort.experts; first += kBlockThreads) {
      const int expert = first + thread_index();
      const Share share = expert < sort.experts ? share_of(expert) : Share{};
      const Amount start = exclusive_scan({share.all, ceil_div(share.all, sort.tile_rows)}, total);
      if (expert < sort.experts) counter(expert) = start.rows + share.earlier;
      write_tiles(sort, expert, start, share);
      block_barrier();
    }
    if (args.listed_rows != nullptr && chunk == 0 && thread_index() == 0) *args.listed_rows = total.rows;
    for_each_row(args, chunk, nullptr,
                 [&](int row, int expert) { sort.sorted.rows[atomic_add(&counter(expert), 1)] = row; });
    for (int tile = total.tiles + chunk * kBlockThreads + thread_index(); tile < sort.row_tiles;
         tile += args.chunks * kBlockThreads) {
      write_tile(sort, tile, 0, 0, 0);
    }
  }

  // Those of an expert whose first row is this chunk's.
  static TW_DEVICE void write_tiles(const SortRowsArgs& sort, int expert, Amount start, Share share) {
    for (int tile = ceil_div(share.earlier, sort.tile_rows); tile * sort.tile_rows < share.earlier + share.own;
         ++tile) {
      const int row = tile * sort.tile_rows;
      write_tile(sort, start.tiles + tile, expert, start.rows + row, min(share.all - row, sort.tile_rows));
    }
  }

  static TW_DEVICE void write_tile(const SortRowsArgs& sort, int index, int expert, int first_row, int rows) {
    RowTile& tile = sort.sorted.tiles[index];
    tile.expert = expert;
    tile.first_row = first_row;
    tile.rows = rows;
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

// Either step of the sort, with a block for each chunk.
template <class Given>
struct SortRowsKernel {
  using Args = SortStepArgs;

  static TW_DEVICE void run(const Args& args) {
    if (args.step == SortStep::count) return RowSorter::count_chunk(args.chunked, block_index());
    RowSorter::place_chunk(args.chunked, block_index());
  }
};

}  // namespace tw::gemm
