#pragma once

#include "templates/arch/mma.h"
#include "templates/attention/args.h"
#include "templates/attention/matrix/wave_grid.h"
#include "templates/attention/sequence.h"

namespace tw::attention {

// The whole block copies one tile of keys or of values, `Columns` wide, from the paged cache. Each thread has a few
// rows. Copies that can't be asynchronous wait in registers between `fetch` and `deposit`.
template <class Spec, int Columns, int RowBytes>
class CacheCopy {
  using From = typename Spec::Kv;
  static constexpr bool kUpcasts = kSizeOf<From> < Spec::kElementBytes;

 public:
  using Tile = SharedTile<Choose<kUpcasts, typename Spec::In, From>, RowBytes / Spec::kElementBytes>;
  static constexpr bool kStaged = !Loader::kAsynchronous || Spec::kAlign < kChunkBytes || kUpcasts;
  static constexpr int kPasses = Spec::kLayout.copy_passes();

  static TW_DEVICE int own_row(int pass) { return pass * kPassRows + thread_index() / kRowThreads; }

  static TW_DEVICE int own_byte() { return own_chunk(0) * kSourceBytes; }

  // `row` points at own_byte. One that is not present gives zeros.
  TW_DEVICE void fetch(Tile tile, int pass, const CacheRow& row) {
    TW_UNROLL
    for (int i = 0; i < kChunksEach; ++i) {
      const int offset = i * kRowThreads * kSourceBytes;
      const bool whole = (i + 1) * kRowThreads * kSourceBytes <= kSourceRowBytes;
      const int bytes = whole ? kSourceBytes : kSourceRowBytes - own_chunk(i) * kSourceBytes;
      if constexpr (!kStaged) {
        if (has_chunk(i)) Loader::issue(place(tile, pass, i), row.data + offset, row.present && bytes > 0);
      } else if constexpr (Spec::kAlign >= kSourceBytes) {
        staged_[pass][i] = Loader::load<kSourceBytes>(row.data, offset, row.present && bytes > 0);
      } else {
        staged_[pass][i] = load_bytes<kSourceBytes, Spec::kAlign>(row.data + offset, row.present ? bytes : 0);
      }
    }
  }

  TW_DEVICE void deposit(Tile tile) const {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      TW_UNROLL
      for (int i = 0; i < kChunksEach; ++i) {
        if (has_chunk(i)) store_aligned<kChunkBytes>(place(tile, pass, i), upcast(staged_[pass][i]));
      }
    }
  }

 private:
  static constexpr int kSourceBytes = kUpcasts ? kChunkBytes / 2 : kChunkBytes;
  static constexpr int kSourceRowBytes = Columns * kSizeOf<From>;
  static constexpr int kRowChunks = RowBytes / kChunkBytes;
  static constexpr int kRowThreads = Spec::kLayout.row_threads();
  static constexpr int kPassRows = kBlockThreads / kRowThreads;
  static constexpr int kChunksEach = ceil_div(kRowChunks, kRowThreads);

  static TW_DEVICE int own_chunk(int i) { return i * kRowThreads + thread_index() % kRowThreads; }
  static TW_DEVICE bool has_chunk(int i) { return (i + 1) * kRowThreads <= kRowChunks || own_chunk(i) < kRowChunks; }
  static TW_DEVICE char* place(Tile tile, int pass, int i) {
    // With fewer rows in a pass, the swizzle differs from one pass to the next.
    const int first_row = kPassRows % 8 == 0 ? pass * kPassRows : 0;
    return tile.at(first_row, i * kRowThreads * kChunkBytes, own_row(pass) - first_row, own_chunk(0) * kChunkBytes);
  }

  static TW_DEVICE Words<kChunkBytes> upcast(const Words<kSourceBytes>& source) {
    if constexpr (kUpcasts) {
      Words<kChunkBytes> result;
      TW_UNROLL
      for (int i = 0; i < Words<kChunkBytes>::kCount; ++i) {
        const uint32 word = source.word[i / 2];
        result.word[i] = i % 2 == 0 ? upcast_fp8_pair<Spec, 0, 1>(word) : upcast_fp8_pair<Spec, 2, 3>(word);
      }
      return result;
    } else {
      return source;
    }
  }

  Words<kSourceBytes> staged_[kStaged ? kPasses : 1][kStaged ? kChunksEach : 1];
};

// Streams the tiles of K and V through kStages stages each. A stage is refilled as soon as its GEMM is done, so
// even a single one loads V during QK and the next K during PV. The whole block takes part.
// Tiles past the last step are zeros, for which nothing is read.
template <class Spec, class Tile>
class KvPipeline {
  using KeyCopy = CacheCopy<Spec, Spec::kHeadDim, Spec::kLayout.k_row_bytes()>;
  using ValueCopy = CacheCopy<Spec, Spec::kVDim, Spec::kLayout.v_row_bytes()>;
  using KTile = typename KeyCopy::Tile;
  using VTile = typename ValueCopy::Tile;

 public:
  // Starts the first copies. The tile must have a step.
  TW_DEVICE KvPipeline(const AttentionArgs& args, const Tile& tile)
      : args_(args), tile_(tile), key_(tile.first_key(0)) {
    read_entries();
    if constexpr (kStaged) {
      fetch_keys(0);
      if constexpr (!Spec::kVInK) fetch_values(0);
    }
    TW_ROLLED
    for (int stage = 0; stage < kStages - 1; ++stage) {
      refill_keys(stage);
      if constexpr (!Spec::kVInK) refill_values(stage);
    }
    if constexpr (!Spec::kVInK) refill_keys(kStages - 1);
  }

  // Each step calls these two in turn.
  TW_DEVICE KTile next_keys() {
    const int last = stage_;
    stage_ = last == kStages - 1 ? 0 : last + 1;
    if constexpr (!Spec::kVInK) {
      await<2 * kStages - 2>();
      refill_values(last);
    } else if constexpr (kStages > 1) {
      await<kStages - 2>();
      refill_keys(last);
    } else {
      block_barrier();
      refill_keys(last);
      await<0>();
    }
    return keys(stage_);
  }

  // Passes a barrier, unless one wave's scores and values are all its own and came with the keys.
  TW_DEVICE VTile next_values() {
    if constexpr (!Spec::kVInK) {
      await<2 * kStages - 2>();
      refill_keys(stage_);
    } else if constexpr (Spec::kWavesV > 1) {
      block_barrier();
    }
    return values(stage_);
  }

 private:
  static constexpr int kStages = Spec::kStages;
  static constexpr bool kStaged = KeyCopy::kStaged;
  static constexpr int kPasses = KeyCopy::kPasses;
  static constexpr int kKeyBytes = Spec::kLayout.k_bytes();
  static constexpr int kValueBytes = Spec::kLayout.v_bytes();

  static TW_DEVICE KTile keys(int stage) { return {shared_memory() + (kStages == 1 ? 0 : stage * kKeyBytes)}; }
  static TW_DEVICE VTile values(int stage) {
    return {Spec::kVInK ? keys(stage).data
                        : shared_memory() + kStages * kKeyBytes + (kStages == 1 ? 0 : stage * kValueBytes)};
  }

  template <int Pending>
  static TW_DEVICE void await() {
    Loader::wait<Pending>();
    block_barrier();
  }

  // Registers are one more stage: the tile in them moves on, and the next takes its place.
  TW_DEVICE void refill_keys(int stage) {
    if constexpr (kStaged) k_.deposit(keys(stage));
    fetch_keys(stage);
  }
  TW_DEVICE void refill_values(int stage) {
    if constexpr (kStaged) v_.deposit(values(stage));
    fetch_values(stage);
  }

  TW_DEVICE void fetch_keys(int stage) { fetch<Spec::kVInK>(k_, args_.k, keys(stage)); }
  TW_DEVICE void fetch_values(int stage) { fetch<true>(v_, args_.v, values(stage)); }

  template <bool EndsTile, class Copy>
  TW_DEVICE void fetch(Copy& copy, const CacheView& cache, typename Copy::Tile to) {
    CacheRow rows[kPasses];
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass)
      rows[pass] = tile_.cache_row(cache, key_ + Copy::own_row(pass), entries_[pass], Copy::own_byte());
    // CDNA's loads return in order, so an entry that followed the copy would make its reader wait for that too.
    if constexpr (EndsTile) {
      // With a flag that is reported after the main loop, ptxas spills in the widest tiles.
      bool is_bad = false;
      TW_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) is_bad |= tile_.sees(key_ + Copy::own_row(pass)) != rows[pass].present;
      if (is_bad) tile_.report_bad_entry();
      key_ += Spec::kTileKeys;
      read_entries();
    }
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) copy.fetch(to, pass, rows[pass]);
    Loader::commit();
  }

  TW_DEVICE void read_entries() {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) entries_[pass] = tile_.entry(key_ + KeyCopy::own_row(pass));
  }

  const AttentionArgs& args_;
  const Tile& tile_;
  int key_;  // the first of the tile to fetch next
  int stage_ = kStages - 1;
  typename Tile::Index entries_[kPasses];  // of that tile, read ahead
  KeyCopy k_;
  ValueCopy v_;
};

}  // namespace tw::attention
