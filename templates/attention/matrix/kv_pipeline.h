#pragma once

#include "templates/arch/mma.h"
#include "templates/attention/args.h"
#include "templates/attention/matrix/cache_copy.h"
#include "templates/attention/matrix/kv_rows.h"

namespace tw::attention {

// Streams the tiles of K and V through kStages stages each. A stage is refilled as soon as its GEMM is done, so
// even a single one loads V during QK and the next K during PV. The whole block takes part.
// Tiles past the last step are zeros, for which nothing is read.
template <class Spec, class Tile>
class KvPipeline {
  using KeyCopy = CacheCopy<Spec, false>;
  using ValueCopy = CacheCopy<Spec, true>;
  using KTile = typename KeyCopy::Tile;
  using VTile = typename ValueCopy::Tile;

 public:
  // Starts the first copies. The tile must have a step.
  TW_DEVICE KvPipeline(const AttentionArgs& args, const Tile& tile)
      : k_cache_(for_loop(args.k)), v_cache_(for_loop(args.v)), rows_(args, tile) {
    if constexpr (kStaged) {
      fetch_keys<false>(0);
      if constexpr (!Spec::kVInK) fetch_values<false>(0);
    }
    TW_ROLLED
    for (int stage = 0; stage < kStages - 1; ++stage) {
      refill_keys<false>(stage);
      if constexpr (!Spec::kVInK) refill_values<false>(stage);
    }
    if constexpr (!Spec::kVInK) refill_keys<false>(kStages - 1);
  }

  // Whether a step may set `Unmasked` below.
  TW_DEVICE bool serves_unmasked_steps() const { return rows_.serves_unmasked_steps(); }

  // Each step calls these two in turn.
  template <bool Unmasked>
  TW_DEVICE KTile next_keys() {
    const int last = stage_;
    stage_ = last == kStages - 1 ? 0 : last + 1;
    if constexpr (!Spec::kVInK) {
      await<2 * kStages - 2>();
      refill_values<Unmasked>(last);
    } else if constexpr (kStages > 1) {
      await<kStages - 2>();
      refill_keys<Unmasked>(last);
    } else {
      block_barrier();
      refill_keys<Unmasked>(last);
      await<0>();
    }
    return keys(stage_);
  }

  // Passes a barrier, unless one wave's scores and values are all its own and came with the keys.
  template <bool Unmasked>
  TW_DEVICE VTile next_values() {
    if constexpr (!Spec::kVInK) {
      await<2 * kStages - 2>();
      refill_keys<Unmasked>(stage_);
    } else if constexpr (Spec::kWavesV > 1) {
      block_barrier();
    }
    return values(stage_);
  }

  TW_DEVICE void finish() const {
    Loader::wait<0>();
    rows_.finish();
  }

 private:
  static constexpr int kStages = Spec::kStages;
  static constexpr bool kStaged = KeyCopy::kStaged;
  static constexpr int kPasses = CopyGrid<Spec>::kPasses;
  static constexpr int kKeyBytes = Spec::kLayout.k_bytes();
  static constexpr int kValueBytes = Spec::kLayout.v_bytes();

  static TW_DEVICE KTile keys(int stage) { return {shared_memory() + (kStages == 1 ? 0 : stage * kKeyBytes)}; }
  static TW_DEVICE VTile values(int stage) {
    return {Spec::kVInK ? keys(stage).data
                        : shared_memory() + kStages * kKeyBytes + (kStages == 1 ? 0 : stage * kValueBytes)};
  }

  static TW_DEVICE CacheView for_loop(const CacheView& cache) {
    return {cache.data, Loader::hold_stride(cache.page_stride), Loader::hold_stride(cache.slot_stride),
            cache.head_stride, cache.new_rows};
  }

  template <int Pending>
  static TW_DEVICE void await() {
    if constexpr (!kStaged) Loader::wait<Pending>();
    block_barrier();
  }

  // A staged copy is one more stage: the tile in it moves on, and the next takes its place.
  template <bool Unmasked>
  TW_DEVICE void refill_keys(int stage) {
    if constexpr (kStaged) k_.deposit(keys(stage));
    fetch_keys<Unmasked>(stage);
  }
  template <bool Unmasked>
  TW_DEVICE void refill_values(int stage) {
    if constexpr (kStaged) v_.deposit(values(stage));
    fetch_values<Unmasked>(stage);
  }

  template <bool Unmasked>
  TW_DEVICE void fetch_keys(int stage) {
    rows_.begin_tile();
    fetch<Unmasked, Spec::kVInK>(k_, k_cache_, keys(stage));
  }
  template <bool Unmasked>
  TW_DEVICE void fetch_values(int stage) {
    fetch<Unmasked, true>(v_, v_cache_, values(stage));
  }

  template <bool Unmasked, bool EndsTile, class Copy>
  TW_DEVICE void fetch(Copy& copy, const CacheView& cache, typename Copy::Tile to) {
    // Only the unmasked steps are worth registers for what never changes.
    const int thread = Unmasked ? thread_ : Mma::thread_afresh();
    const auto row = [&](int pass) {
      return rows_.template row<Unmasked>(cache, thread, pass, Copy::first_byte(thread));
    };
    decltype(row(0)) rows[kPasses];
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) rows[pass] = row(pass);
    if constexpr (EndsTile) rows_.end_tile();
    Loader::keep_order();
    TW_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) copy.fetch(to, pass, rows[pass]);
    Loader::commit();
    Loader::keep_order();
  }

  CacheView k_cache_, v_cache_;
  KvRows<Spec, Tile> rows_;
  int stage_ = kStages - 1;
  int thread_ = Mma::thread_afresh();
  KeyCopy k_{thread_};
  ValueCopy v_{thread_};
};

}  // namespace tw::attention
