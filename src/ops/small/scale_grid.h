#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/small/kernels.h"
#include "plan/signature.h"
#include "support/arithmetic.h"

namespace tilewright::elementwise {

// How scales cover an [m, k] matrix of block FP8, in `quantize` and `convert_fp8`. Size 0 is m.
struct ScaleGrid {
  explicit ScaleGrid(const Problem& problem)
      : problem(problem),
        m(problem.integer("m")),
        k(problem.integer("k")),
        block(problem.integer("block")),
        block_rows(problem.flag("weights") ? block : 1),
        by_column(problem.word("scales") == "column") {}

  static ProblemSchema schema(std::string_view op, KeySpec dtype) {
    return {op,
            {size_key("m", 0),
             size_key("k", 1),
             std::move(dtype),
             fp8_key("out_dtype", "fp8"),
             {.name = "block", .fallback = "128", .choices = {"32", "64", "128"}},
             word_key("scales", "row", {"row", "column"}),
             flag_key("weights"),
             align_key()}};
  }

  static KeySpec fp8_key(std::string_view name, std::string_view fallback) {
    return word_key(name, fallback, {"fp8", "e4m3fn", "e4m3fnuz"});
  }

  // Partial blocks in both directions, if there can be any.
  static Problem self_check_problem(const Problem& problem) {
    constexpr int64_t kRows = 5;
    if (!problem.flag("weights")) return narrowed(problem, "k").with("m", kRows);
    const int64_t block = problem.integer("block");
    return problem.with("m", block + kRows).with("k", 2 * block + problem.integer("k") % block);
  }

  bool weights() const { return block_rows > 1; }
  int64_t bands() const { return ceil_div(m, block_rows); }
  int64_t blocks_across() const { return ceil_div(k, block); }

  std::vector<Dim> matrix_dims() const { return {Dim::varying("rows", 0), Dim::fixed("columns", k)}; }

  OperandSpec scales(std::string_view name, Access access) const {
    return {.name = name,
            .dtype = DType::fp32,
            .dims = {weights() ? Dim::fixed("rows", bands()) : Dim::varying("rows", 0),
                     Dim::fixed("columns", blocks_across())},
            .access = access,
            .dense_dim = by_column ? 0 : OperandSpec::kLastDim};
  }

  // A signature cannot tie the scales of weights to a varying m, so this refuses any but the problem's.
  int rows_of(const Sizes& sizes) const {
    if (weights() && sizes[0] != m) {
      problem.refuse(fmt::format("the matrix has {} rows, but with weights=1 it needs exactly {}", sizes[0], m));
    }
    return static_cast<int>(sizes[0]);
  }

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
  bool by_column;
};

}  // namespace tilewright::elementwise
