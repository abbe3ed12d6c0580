#pragma once

#include "plan/declaration.h"

// The lightning indexer: for each query, the positions of the `top` keys of highest score among those up to its own.
// A sequence's queries are its last keys, and
//
//   score[i, j] = k_scales[j] * sum over h of weights[i, h] * relu(q[i, h] . k[j])
//
// With top=0 it selects nothing, and writes the scores of a range of keys for each query: DeepGEMM's MQA logits. With
// index=none as well, there is one sequence, whose keys lie in order.
namespace tilewright::indexer {

enum Operand { kQ, kWeights, kK, kKScales, kIndices, kQStarts, kKvLens, kBlockTable, kLogits, kKeyStarts, kKeyEnds };

// kEntries is the width of the block table.
enum Size { kTokens, kSequences, kPages, kEntries, kKvLen, kColumns };

inline Declaration declaration() {
  const std::vector operands{
      reads(kQ, "q", "dtype", "tokens heads head_dim").aligned(),
      // They include the scales of an FP8 q.
      reads(kWeights, "weights", "fp32", "tokens heads"),
      reads(kK, "k", "dtype", "pages page head_dim").aligned(),
      reads(kKScales, "k_scales", "fp32", "pages page").only("dtype=fp8"),
      // Ascending, and then -1 where a query has fewer keys. Of equal scores the lower position wins, and NaN ranks
      // last. Rows past the last sequence are left alone.
      writes(kIndices, "indices", "int32", "tokens top").only("top!=0"),
      // Each sequence's first row of q.
      reads(kQStarts, "q_starts", "int32", "sequences+1").only("index=table"),
      // They include the new tokens. A sequence with none is padding, and its rows are all -1.
      reads(kKvLens, "kv_lens", "int32", "sequences").only("top!=0"),
      reads(kBlockTable, "block_table", "index_dtype", "sequences entries").only("index=table"),
      // A key's column is its position, or with compact=1 counts from the query's first key. The rest is left alone.
      writes(kLogits, "logits", "fp32", "tokens columns").only("top=0"),
      // A range whose end is not past its start is empty. With a table, each starts at 0.
      reads(kKeyStarts, "key_starts", "int32", "tokens").only("index=none"),
      reads(kKeyEnds, "key_ends", "int32", "tokens").only("top=0"),
  };
  // kv_len is no dimension. It is the length of each sequence in a derived problem, which steers its configs.
  return {operands,
          {{"tokens"},
           {"sequences", "index=table"},
           {"pages"},
           {"entries", "index=table"},
           {"kv_len"},
           {"columns", "top=0"}},
          {}};
}

}  // namespace tilewright::indexer
