#pragma once

#include "templates/arch/mma.h"
#include "templates/attention/args.h"
#include "templates/attention/key_lookup.h"
#include "templates/attention/sequence.h"
#include "templates/common/wave.h"

// Which rows of each KV tile a thread copies, and where they lie in the paged cache.
namespace tw::attention {

// A thread copies its share of one row in each pass. A team of threads takes adjacent rows, pass after pass.
template <class Spec>
struct CopyGrid {
  static constexpr int kRowThreads = Spec::kLayout.row_threads();
  static constexpr int kPasses = Spec::kLayout.copy_passes();
  static constexpr int kTeam = Spec::kTransposesV ? kRowThreads : Spec::kWaveRuns > 0 ? kWaveSize : kBlockThreads;
  static constexpr int kPassRows = kTeam / kRowThreads;

  static TW_DEVICE int row(int pass, int thread) {
    if constexpr (kTeam == kBlockThreads) return pass * kPassRows + thread / kRowThreads;
    return (thread / kTeam * kPasses + pass) * kPassRows + thread % kTeam / kRowThreads;
  }
};

// `data` means nothing unless `present`, which saves a choice between two pointers.
struct CacheRow {
  const char* data;
  bool present;
};

// A row at `offset` from a base that the wave shares. It is absent unless it lies within `size` bytes.
struct BufferRow {
  static constexpr uint32 kOutside = 1U << 31;  // of any size

  const char* base;
  uint32 size, offset;
};

template <class Index>
TW_DEVICE Index index_in(const Words<kSizeOf<Index>>& words) {
  if constexpr (kSame<Index, int32>) {
    return static_cast<Index>(words.word[0]);
  } else {
    return static_cast<Index>(uint64{words.word[1]} << 32 | words.word[0]);
  }
}

// The classes below go through the tiles in order: `begin_tile`, then `row` for K and for V, and `end_tile` before the
// last of their copies. A row that no query sees, or whose entry is bad, is absent. `finish` comes after the last tile.

// Each thread looks up its own rows, which serves any size of page, and a list of slots.
template <class Spec, class Tile>
class GatheredRows {
  using Grid = CopyGrid<Spec>;
  using Keys = KeyList<Spec>;
  using Index = typename Tile::Index;

 public:
  TW_DEVICE GatheredRows(const AttentionArgs& args, const Tile& tile)
      : args_(args), tile_(tile), key_(tile.first_key(0)) {
    read_entries();
  }

  TW_DEVICE bool serves_unmasked_steps() const { return is_simple(args_.k) && (Spec::kVInK || is_simple(args_.v)); }

  TW_DEVICE void begin_tile() {
    if constexpr (kHoldsLookups) {
      TW_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) held_[pass] = is_present(pass) ? static_cast<int>(entries_[pass]) : -1;
      if (has_bad_entry()) bad_key_ = key_;
      move_on();
    }
  }

  template <bool Unmasked>
  TW_DEVICE CacheRow row(const CacheView& cache, int thread, int pass, int byte) const {
    const Index entry = kHoldsLookups ? held_[pass] : entries_[pass];
    const int key = key_ - (kHoldsLookups ? Spec::kTileKeys : 0) + Grid::row(pass, thread);
    const bool has_one_stride = Spec::kPagesOfOne || (Unmasked && Spec::kSlots);
    const KeyPlace place = has_one_stride ? KeyPlace{static_cast<int>(entry), 0} : Keys::place(args_, entry, key);
    return {tile_.cache_row(Unmasked ? simplified(cache) : cache, place, byte),
            kHoldsLookups ? entry >= 0 : is_present(pass)};
  }

  TW_DEVICE void end_tile() {
    if constexpr (!kHoldsLookups) {
      // With a flag that is reported after the main loop, ptxas spills in the widest tiles.
      if (has_bad_entry()) tile_.report_bad_entry();
      move_on();
    }
  }

  TW_DEVICE void finish() const {
    if (bad_key_ >= 0) tile_.report_bad_entry();
  }

 private:
  static constexpr int kPasses = Grid::kPasses;
  // Loads to registers return in order. An entry that is read a whole step ahead, and before that step's keys, is
  // therefore never waited for. Asynchronous copies have less to gain, and the widest tiles no registers to spare.
  static constexpr bool kHoldsLookups = !Loader::kAsynchronous;

  // In nearly every cache the strides have 32 bits, and slots lie evenly across pages. An entry then takes one
  // multiplication, and no division.
  TW_DEVICE bool is_simple(const CacheView& cache) const {
    if constexpr (Spec::kPagesOfOne) return cache.page_stride >> 32 == 0;
    return (cache.page_stride | cache.slot_stride) >> 32 == 0 &&
           (!Spec::kSlots || cache.page_stride == cache.slot_stride * args_.page.value);
  }
  static TW_DEVICE CacheView simplified(CacheView cache) {
    cache.page_stride = static_cast<uint32>(Spec::kSlots && !Spec::kPagesOfOne ? cache.slot_stride : cache.page_stride);
    cache.slot_stride = static_cast<uint32>(cache.slot_stride);
    return cache;
  }

  TW_DEVICE bool is_present(int pass) const {
    return tile_.sees(key_ + Grid::row(pass, thread_)) && Keys::is_inside(args_, entries_[pass]);
  }

  TW_DEVICE bool has_bad_entry() const {
    bool is_bad = false;
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass)
      is_bad |= tile_.sees(key_ + Grid::row(pass, thread_)) != is_present(pass);
    return is_bad;
  }

  TW_DEVICE void move_on() {
    key_ += Spec::kTileKeys;
    read_entries();
  }

  TW_DEVICE void read_entries() {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) entries_[pass] = read_entry(Grid::row(pass, thread_));
  }

  // Where each key has an entry, a tile's are a buffer too.
  template <class Buffers = Loader>
  TW_DEVICE Index read_entry(int row) const {
    if constexpr (!Loader::kAsynchronous && !Spec::kNewKeys && (Spec::kSlots || Spec::kPagesOfOne)) {
      const auto* first = reinterpret_cast<const char*>(tile_.entry_address(key_));
      const int count = tile_.end_seen() > key_ ? min(tile_.end_seen() - key_, Spec::kTileKeys) : 0;
      return index_in<Index>(
          Buffers::template load_in_buffer<kSizeOf<Index>, false>(first, count * kSizeOf<Index>, row * kSizeOf<Index>));
    } else {
      return tile_.entry(key_ + row);
    }
  }

  const AttentionArgs& args_;
  const Tile& tile_;
  int thread_ = Mma::thread_afresh();
  int key_;  // the first of the tile that `entries_` are of
  Index entries_[kPasses];
  int held_[kPasses];  // the entries of the tile before it, with -1 for an absent row
  int bad_key_ = -1;   // the first of a tile with a bad entry; a flag would take more instructions
};

// The rows that a wave copies are one or two runs, each within a page, which it looks up once for K and V, in scalar
// registers. In an unmasked step a run is a buffer, read at offsets that never change, so a copy takes no arithmetic
// in any lane. The buffer ends with the last key, and its base has 64 bits, so the cache may be of any size.
template <class Spec, class Tile>
class PagedRows {
  using Grid = CopyGrid<Spec>;
  using Keys = KeyList<Spec>;
  using Index = typename Tile::Index;

 public:
  TW_DEVICE PagedRows(const AttentionArgs& args, const Tile& tile)
      : args_(args), tile_(tile), key_(tile.first_key(0) + wave_uniform(wave_index()) * kRuns * kRunRows) {
    read_entries();
  }

  TW_DEVICE bool serves_unmasked_steps() const {
    return makes_buffer(args_.k, Spec::kHeadDim) && (Spec::kVInK || makes_buffer(args_.v, Spec::kVDim));
  }

  TW_DEVICE void begin_tile() {
    TW_UNROLL
    for (int i = 0; i < kRuns; ++i) runs_[i] = look_up(key_ + i * kRunRows, uniform(entries_[i]));
    key_ += Spec::kTileKeys;
    read_entries();
  }

  // Only the first tile can start with unseen keys, and no step fetches that.
  template <bool Unmasked>
  TW_DEVICE auto row(const CacheView& cache, int thread, int pass, int byte) const {
    const Run& run = runs_[pass / kRunPasses];
    const int own = Grid::row(pass % kRunPasses, thread % kWaveSize);
    if constexpr (Unmasked) {
      const auto stride = static_cast<uint32>(cache.slot_stride);
      return BufferRow{tile_.cache_row(cache, run.place), run.end_row * stride, own * stride + byte};
    } else {
      return CacheRow{tile_.cache_row(cache, {run.place.page, run.place.slot + own}, byte),
                      own >= run.first_row && own < run.end_row};
    }
  }

  static TW_DEVICE void end_tile() {}

  TW_DEVICE void finish() const {
    if (lost_rows_ != 0 && lane_index() == 0) tile_.report_bad_entry();
  }

 private:
  static constexpr int kRuns = Spec::kWaveRuns;
  static constexpr int kRunRows = Spec::kTileKeys / kBlockWaves / kRuns;
  static constexpr int kRunPasses = Grid::kPasses / kRuns;
  static_assert(!Spec::kSlots && Spec::kAlign == kChunkBytes && Grid::kPasses % kRuns == 0);
  static_assert(kRuns == 1 || !Spec::kTransposesV, "each pass would have rows of every run");
  using Entry = Words<kSizeOf<Index>>;

  struct Run {
    KeyPlace place;          // of its row 0
    int first_row, end_row;  // of those that are present
  };

  // Rows that overlap would reach past the buffer's end, and rows too far apart past its offsets.
  static TW_DEVICE bool makes_buffer(const CacheView& cache, int columns) {
    return cache.slot_stride >= columns * kSizeOf<typename Spec::Kv> &&
           cache.slot_stride <= BufferRow::kOutside / kRunRows;
  }

  TW_DEVICE Run look_up(int key, Index entry) {
    const int first_row = tile_.first_seen() - key;
    const int end_row = min(tile_.end_seen() - key, kRunRows);
    const int end_seen = end_row > max(first_row, 0) ? end_row : 0;
    const int end_present = Keys::is_inside(args_, entry) ? end_seen : 0;
    lost_rows_ += end_seen - end_present;
    return {Keys::place(args_, entry, key), first_row, end_present};
  }

  // They go to vector registers first. Any wait for shared memory would wait for a scalar load too, while these have
  // returned once the keys behind them have.
  TW_DEVICE void read_entries() {
    TW_UNROLL
    for (int i = 0; i < kRuns; ++i) {
      if constexpr (Spec::kUnpaged) {
        entries_[i] = {{static_cast<uint32>(tile_.entry(key_))}};
      } else {
        const auto* address = reinterpret_cast<const char*>(tile_.entry_address(key_ + i * kRunRows));
        entries_[i] = load_aligned<kSizeOf<Index>>(as_global(address));
      }
    }
  }

  static TW_DEVICE Index uniform(Entry entry) {
    TW_UNROLL
    for (uint32& word : entry.word) word = static_cast<uint32>(wave_uniform(static_cast<int>(word)));
    return index_in<Index>(entry);
  }

  const AttentionArgs& args_;
  const Tile& tile_;
  int key_;  // the wave's first of the tile that `entries_` are of
  Entry entries_[kRuns];
  Run runs_[kRuns];    // of the tile before it
  int lost_rows_ = 0;  // to bad entries; a flag would be kept in a vector register
};

// Sparse attention: each thread looks up the keys that the list has for its rows.
template <class Spec, class Tile>
class ListedRows {
  using Grid = CopyGrid<Spec>;

 public:
  TW_DEVICE ListedRows(const AttentionArgs&, const Tile& tile) : tile_(tile), key_(tile.first_key(0)) {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) lookups_[pass].start(tile, own_key(pass));
  }

  static TW_DEVICE bool serves_unmasked_steps() { return true; }

  TW_DEVICE void begin_tile() {
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) places_[pass] = lookups_[pass].next(tile_, own_key(pass));
    key_ += Spec::kTileKeys;
  }

  template <bool Unmasked>
  TW_DEVICE CacheRow row(const CacheView& cache, int, int pass, int byte) const {
    return {tile_.cache_row(cache, places_[pass], byte), places_[pass].exists()};
  }

  static TW_DEVICE void end_tile() {}
  static TW_DEVICE void finish() {}

 private:
  static constexpr int kPasses = Grid::kPasses;

  TW_DEVICE int own_key(int pass) const { return key_ + Grid::row(pass, thread_); }

  const Tile& tile_;
  int thread_ = Mma::thread_afresh();
  int key_;  // the first of the next tile
  KeyLookup<Spec, Tile> lookups_[kPasses];
  KeyPlace places_[kPasses];
};

template <class Spec, class Tile>
using KvRows = Choose<Spec::kSparse, ListedRows<Spec, Tile>,
                      Choose<Spec::kWaveRuns == 0, GatheredRows<Spec, Tile>, PagedRows<Spec, Tile>>>;

}  // namespace tw::attention
