#include "ops/small/small_op.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace tilewright::small {

Problem narrowed(const Problem& problem, std::string_view key) {
  constexpr int64_t kEnough = 2 * kThreads * tw::kRunLength;
  constexpr int64_t kLargestBlock = 128;
  const int64_t size = problem.integer(key);
  return problem.with(key, std::min(size, kEnough + kLargestBlock + size % kLargestBlock));
}

Problem SmallOp::resized(const Problem& problem, int64_t size) const {
  return problem.with(schema().keys[0].name, size);
}

LookupKey SmallOp::lookup_key(const Problem& problem, const Target&) const {
  return {resized(problem, 1).line(), {{next_power_of_two(problem.integer(schema().keys[0].name)), 1}}};
}

Work SmallOp::work(const Problem& problem, const Target& target) const {
  const Signature signature = this->signature(problem, target);
  Work work;
  for (const OperandSpec& spec : signature.operands) {
    if (!spec.present) continue;
    double bytes = size_of(spec.dtype) * (spec.access == Access::update ? 2 : 1);
    for (const Dim& dim : spec.dims) {
      // The other sizes are the lengths of tables, of which each row uses one entry.
      bytes *= static_cast<double>(dim.size > 0 ? signature.bounds[0] : dim.extent(signature.bounds));
    }
    work.bytes += bytes;
  }
  return work;
}

KeySpec half_type_key() { return word_key("dtype", "bf16", {"bf16", "fp16"}); }

int64_t row_count(const HostTensor& matrix) { return matrix.extent(0) * (matrix.rank() == 3 ? matrix.extent(1) : 1); }
int64_t row_length(const HostTensor& matrix) { return matrix.extent(matrix.rank() - 1); }

double value_in_row(const HostTensor& matrix, int64_t row, int64_t i) {
  return matrix.rank() == 3 ? matrix.get(row / matrix.extent(1), row % matrix.extent(1), i) : matrix.get(row, i);
}

void fill_rows(HostTensor& matrix, Random& random, double deviation) {
  for (int64_t row = 0; row < row_count(matrix); ++row) {
    const double spread = deviation * random.uniform(0.5, 2);
    for (int64_t i = 0; i < row_length(matrix); ++i) {
      const double value = spread * random.normal();
      matrix.rank() == 3 ? matrix.set(value, row / matrix.extent(1), row % matrix.extent(1), i)
                         : matrix.set(value, row, i);
    }
  }
}

void fill_indices(HostTensor& indices, Random& random, int64_t limit) {
  std::vector<int64_t> order(limit);
  std::iota(order.rbegin(), order.rend(), 0);
  for (int64_t i = 1; i < limit; ++i) std::swap(order[i], order[1 + random.below(i)]);
  for (int64_t i = 0; i < indices.extent(0); ++i) indices.set(order[i], i);
}

Verdict compare_rows(std::string_view operand, const HostTensor& actual, Coverage coverage,
                     const RowReference& reference) {
  constexpr double kCostOfValue = 100;
  const int64_t rows = row_count(actual);
  const int64_t columns = row_length(actual);
  RowComparison comparison(operand, tolerance_of(actual.dtype()));
  std::vector<double> values(columns), expected(columns);
  for (int64_t row = 0; row < rows; ++row) {
    if (!is_covered(coverage, row, rows, kCostOfValue * columns)) continue;
    reference(row, expected);
    for (int64_t i = 0; i < columns; ++i) values[i] = value_in_row(actual, row, i);
    comparison.add_rounded(actual.dtype(), row, values, expected);
  }
  return comparison.verdict();
}

bool same_value(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool is_rounding_of(DType type, double actual, double exact) {
  constexpr double kSlack = 0x1p-22;
  return same_value(actual, round_to(type, exact * (1 - kSlack))) ||
         same_value(actual, round_to(type, exact * (1 + kSlack)));
}

Verdict wrong_element(std::string_view operand, int64_t row, int64_t column, double actual, double expected) {
  return {.failure = fmt::format("row {} of {} has {:.9g} at {}, not {:.9g}", row, operand, actual, column, expected)};
}

}  // namespace tilewright::small
