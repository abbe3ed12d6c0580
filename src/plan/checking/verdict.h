#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/dtype.h"

namespace tilewright {

struct Verdict {
  double error = 0;     // relative L2
  std::string failure;  // empty if it passed

  bool ok() const { return failure.empty(); }
  // Keeps the larger error and the first failure.
  Verdict& operator&=(const Verdict& other);
};

// The reference for a model-sized problem takes minutes, so the tuner has it computed for a spread of rows only.
enum class Coverage { every_row, sampled_rows };

// Whether to compare `row`, one of `rows` that cost `flops_per_row` each. The first and the last always count.
bool is_covered(Coverage coverage, int64_t row, int64_t rows, double flops_per_row);

// The limit on relative L2 error for results that are rounded to `type`.
double tolerance_of(DType type);

// Compares an output with its reference, row by row. The whole is within the tolerance, no row exceeds four times the
// tolerance, and a zero row is exactly zero. NaN and infinities must match.
class RowComparison {
 public:
  RowComparison(std::string_view operand, double tolerance) : operand_(operand), tolerance_(tolerance) {}

  void add(int64_t row, std::span<const double> actual, std::span<const double> expected);
  // As `add`, but values too small for `type` to hold with its full precision may be one step off.
  void add_rounded(DType type, int64_t row, std::span<const double> actual, std::span<const double> expected);
  Verdict verdict() const;

 private:
  std::string operand_;
  double tolerance_;
  double squared_error_ = 0;
  double squared_norm_ = 0;
  std::string failure_;
};

}  // namespace tilewright
