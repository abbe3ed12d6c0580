#pragma once

#include "templates/small/args.h"

namespace tw::append_slots {

// Not -1, which is padding and would drop the token silently.
constexpr int kNoRoom = -2;

struct Args {
  const int32 *kv_lens, *block_table;   // the table may be null
  int32 *slots, *positions, *new_lens;  // and so may the positions
  int64 table_stride, slots_stride, positions_stride;
  int sequences, new_tokens, entries, page;

  // A sequence has a column for each new token, and a last one for its length.
  constexpr int columns() const { return new_tokens + 1; }

  constexpr void write(int64 sequence, int column) const {
    constexpr int64 kMaxInt32 = 0x7fffffff;
    const int length = kv_lens[sequence];
    // A length that is out of range stays so.
    const auto position = static_cast<int>(length < 0 ? length : min(int64{length} + column, kMaxInt32));
    if (column == new_tokens) {
      new_lens[sequence] = position;
      return;
    }
    if (positions != nullptr) positions[sequence * positions_stride + column] = position;
    int64 slot = kNoRoom;
    if (position >= 0 && position / page < entries) {
      slot = (block_table == nullptr ? sequence : block_table[sequence * table_stride + position / page]) * page +
             position % page;
    }
    slots[sequence * slots_stride + column] = slot < 0 || slot > kMaxInt32 ? kNoRoom : static_cast<int>(slot);
  }
};

}  // namespace tw::append_slots
