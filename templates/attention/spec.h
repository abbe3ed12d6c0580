#pragma once

#include "templates/common/types.h"

// The compile-time constants that the host gives every tier. Each kernel's file adds its own.
namespace tw::attention {

template <class Given>
struct ProblemSpec {
  using Index = typename Given::Index;
  static constexpr bool kSlots = Given::kSlots;      // the index lists each key's slot, and is not a block table
  static constexpr bool kUnpaged = Given::kUnpaged;  // there is no index: a sequence's keys are adjacent in one page
  static constexpr bool kPacked = Given::kPacked;    // and that is the same page for all
  static constexpr bool kNewKeys = Given::kNewKeys;  // the slots list only the keys before the queries' own
  static constexpr bool kHasKvStarts = kSlots || kPacked;
  using In = typename Given::In;  // of Q
  using Kv = typename Given::Kv;  // of the cache
  // FP8 output is quantised from rows that a tier has written as Out.
  static constexpr bool kQuantizes = kIsFp8<typename Given::Out>;
  static constexpr int kQuantizedBlock = Given::kQuantizedBlock;
  static constexpr bool kPow2 = Given::kPow2;  // its scales are powers of two
  using Quantized = typename Given::Out;
  using Out = Choose<kQuantizes, In, typename Given::Out>;
  static constexpr int kHeadDim = Given::kHeadDim, kVDim = Given::kVDim;
  static constexpr bool kVInK = Given::kVInK;                                // V is the start of K, as in MLA
  static constexpr int kAlign = Given::kAlign;                               // in bytes, of the rows of Q, K and V
  static constexpr bool kSoftcap = Given::kSoftcap, kAlibi = Given::kAlibi;  // see variant.h
  static constexpr bool kSparse = Given::kSparse;                            // each token has a list of keys
  static constexpr bool kTokenMask = Given::kTokenMask;                      // see variant.h
  static constexpr bool kSplitKv = Given::kSplitKv;                          // a work item may be a KV split
  static constexpr int kTileRows = Given::kTileRows;                         // (token, head) pairs in a QueryTile
  static_assert(kSame<Index, int32> || kSame<Index, int64>);
  static_assert(kSizeOf<In> == 2 && (kSame<Kv, In> || kIsFp8<Kv>));
  static_assert(!kSparse || !(kAlibi || kTokenMask));
  static_assert(!kNewKeys || (kSlots && !kSparse && kSame<Kv, In>));
  static_assert(kUnpaged ? !kSlots : !kPacked);
  static_assert(!kVInK || kVDim <= kHeadDim);
};

}  // namespace tw::attention
