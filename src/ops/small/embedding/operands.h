#pragma once

#include "plan/declaration.h"

// Gathers rows of a table.
namespace tilewright::embedding {

enum Operand { kIds, kTable, kOut };
enum Size { kTokens, kTableRows };

inline Declaration declaration() {
  const std::vector operands{
      reads(kIds, "ids", "int32", "tokens"),
      reads(kTable, "table", "dtype", "table_rows hidden").aligned(),
      writes(kOut, "out", "dtype", "tokens hidden").aligned(),
  };
  return {operands, {{"tokens"}, {"table_rows"}}};
}

}  // namespace tilewright::embedding
