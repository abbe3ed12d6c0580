#pragma once

#include <algorithm>

#include "ops/small/kernels.h"

namespace tilewright::small {

// The rows of an op that takes [tokens, hidden], or with the key `heads` [tokens, heads, hidden]. The latter reaches
// the heads of a slice of packed QKV, which no single stride does.
struct HeadRows {
  explicit HeadRows(const Problem& problem) : hidden(problem.integer("hidden")), heads(problem.integer("heads")) {}

  static KeySpec key() { return size_key("heads", 0, "0", 1 << 14); }

  static Problem self_check_problem(const Problem& problem) {
    return narrowed(problem, "hidden").with("tokens", 5).with("heads", std::min<int64_t>(problem.integer("heads"), 3));
  }

  int rows_per_token() const { return std::max(heads, 1); }

  int hidden, heads;
};

}  // namespace tilewright::small
