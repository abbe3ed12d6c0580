#pragma once

#include "plan/declaration.h"

// logits = cap * tanh(logits / cap), in place. A cap of zero leaves them as they are.
namespace tilewright::softcap {

enum Operand { kLogits };
enum Scalar { kCap };
enum Size { kRows };

inline Declaration declaration() {
  const std::vector operands{updates(kLogits, "logits", "dtype", "rows vocab").aligned()};
  return {operands, {{"rows"}}, {{.name = "cap", .may_be_negative = false}}};
}

}  // namespace tilewright::softcap
