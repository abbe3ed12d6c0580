#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

#include "ops/common/quantized_output.h"
#include "ops/small/kernels.h"
#include "plan/signature.h"
#include "support/arithmetic.h"

namespace tilewright::small {

// How scales cover an [m, k] matrix of block FP8, in `quantize` and `convert_fp8`.
struct ScaleGrid {
  explicit ScaleGrid(const Problem& problem)
      : problem(problem),
        m(problem.integer("m")),
        k(problem.integer("k")),
        block(problem.integer("block")),
        block_rows(problem.flag("weights") ? block : 1) {}

  static ProblemSchema schema(std::string_view op, KeySpec dtype, KeySpec block = block_key()) {
    return {op,
            {size_key("m", 0), size_key("k", 1), std::move(dtype), fp8_key("out_dtype", "fp8"), std::move(block),
             scales_key(), flag_key("weights"), align_key()}};
  }

  static KeySpec fp8_key(std::string_view name, std::string_view fallback) {
    return word_key(name, fallback, {"fp8", "e4m3fn", "e4m3fnuz"});
  }

  // Partial blocks in both directions, if there can be any.
  static Problem self_check_problem(const Problem& problem) {
    constexpr int64_t kRows = 5, kLongestEdge = 256;
    if (!problem.flag("weights")) return narrowed(problem, "k").with("m", kRows);
    // The remainder by it keeps the alignment.
    const int64_t edge = std::min(round_up(problem.integer("block"), kWidestAccess), kLongestEdge);
    return problem.with("m", edge + kRows).with("k", 2 * edge + problem.integer("k") % edge);
  }

  bool weights() const { return block_rows > 1; }
  int64_t bands() const { return ceil_div(m, block_rows); }
  int64_t blocks_across() const { return ceil_div(k, block); }

  // Calls visit(row, column) for each element under one scale, in a matrix of `rows`.
  template <class Visit>
  void for_block(int64_t rows, int64_t band, int64_t across, const Visit& visit) const {
    for (int64_t row = band * block_rows; row < std::min((band + 1) * block_rows, rows); ++row) {
      for (int64_t i = across * block; i < std::min<int64_t>((across + 1) * block, k); ++i) visit(row, i);
    }
  }

  Problem problem;
  int m, k;
  int block, block_rows;
};

}  // namespace tilewright::small
