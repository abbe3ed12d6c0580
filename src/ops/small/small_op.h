#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "ops/small/kernels.h"
#include "plan/op.h"

namespace tilewright::small {

// An op that streams through rows. The first key of its schema counts them.
class SmallOp : public Op {
 public:
  using Op::Op;

  Problem resized(const Problem& problem, int64_t size) const override;
  bool is_tunable(const Problem&) const override { return false; }
  LookupKey lookup_key(const Problem& problem, const Target& target) const override;
  // Every operand is read or written once, or both if it is updated.
  Work work(const Problem& problem, const Target& target) const override;
};

// With the two kernels that kernels.h makes of its Shape.
template <class Shape>
class ShapeOp : public SmallOp {
 public:
  ShapeOp(const ProblemSchema& schema, Declaration declaration)
      : SmallOp(schema, std::move(declaration), kernels_of<Shape>(schema.op)) {}

  int alignment(const Problem& problem, const Target& target) const override { return Shape(problem, target).align; }
};

// The key `dtype`, for the 16-bit types.
KeySpec half_type_key();

// These see [tokens, heads, n] as a matrix with a row for each head of each token. So do the functions below.
int64_t row_count(const HostTensor& matrix);
int64_t row_length(const HostTensor& matrix);
double value_in_row(const HostTensor& matrix, int64_t row, int64_t i);

// Fills a matrix with normal values whose deviation differs from row to row, so that mixing up rows shows.
void fill_rows(HostTensor& matrix, Random& random, double deviation);
// Fills a list with distinct indices below `limit`, which is no less than its length, in random order. The first entry
// is the last index.
void fill_indices(HostTensor& indices, Random& random, int64_t limit);

// Compares the rows of a 16-bit matrix with those that `reference` computes.
using RowReference = std::function<void(int64_t row, std::span<double> expected)>;
Verdict compare_rows(std::string_view operand, const HostTensor& actual, Coverage coverage,
                     const RowReference& reference);

// Equal, or both NaN.
bool same_value(double a, double b);
// Whether FP32 arithmetic that aims for `exact` may store `actual`.
bool is_rounding_of(DType type, double actual, double exact);
Verdict wrong_element(std::string_view operand, int64_t row, int64_t column, double actual, double expected);

}  // namespace tilewright::small
