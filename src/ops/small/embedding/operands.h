#pragma once

// Gathers rows of a table.
//
//   embedding:tokens=T,hidden=H   optional: dtype (bf16; or fp16), align
namespace tilewright::embedding {

enum Operand {
  kIds,    // int32 [tokens], rows of kTable
  kTable,  // [any length, hidden]
  kOut,    // [tokens, hidden]
};

enum Size { kTokens, kTableRows };

}  // namespace tilewright::embedding
