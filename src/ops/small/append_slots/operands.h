#pragma once

#include "plan/declaration.h"

// Where the same number of new tokens goes in the cache of each sequence, for `rope` and then `decode`.
namespace tilewright::append_slots {

enum Operand { kKvLens, kBlockTable, kSlots, kPositions, kNewLens };
enum Size { kSequences, kNewTokens, kEntries };

inline Declaration declaration() {
  const std::vector operands{
      // Without the new tokens.
      reads(kKvLens, "kv_lens", "int32", "sequences"),
      // Without it, each sequence has one page, of its own number.
      reads(kBlockTable, "block_table", "int32", "sequences entries").only("table=1"),
      // -2 for a token that has no room, which `rope` reports.
      writes(kSlots, "slots", "int32", "sequences new_tokens"),
      writes(kPositions, "positions", "int32", "sequences new_tokens").only("positions=1"),
      writes(kNewLens, "new_lens", "int32", "sequences"),
  };
  return {operands, {{"sequences"}, {"new_tokens"}, {"entries"}}};
}

}  // namespace tilewright::append_slots
