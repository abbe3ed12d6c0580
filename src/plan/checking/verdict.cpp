#include "plan/checking/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace tilewright {
namespace {

constexpr double kRowSlack = 4;

double relative(double squared_error, double squared_norm) {
  return squared_norm == 0 ? 0 : std::sqrt(squared_error / squared_norm);
}

}  // namespace

Verdict& Verdict::operator&=(const Verdict& other) {
  error = std::max(error, other.error);
  if (ok()) failure = other.failure;
  return *this;
}

bool is_covered(Coverage coverage, int64_t row, int64_t rows, double flops_per_row) {
  if (coverage == Coverage::every_row || row == rows - 1) return true;
  constexpr double kAffordableFlops = 1e9;
  constexpr double kFewestRows = 8;
  const double affordable_rows = std::max(kAffordableFlops / std::max(flops_per_row, 1.0), kFewestRows);
  // An odd step visits every position within a tile.
  const int64_t step = static_cast<int64_t>(rows / affordable_rows) | 1;
  return row % step == 0;
}

double tolerance_of(DType type) { return type == DType::bf16 ? 6e-3 : 1e-3; }

void RowComparison::add(int64_t row, std::span<const double> actual, std::span<const double> expected) {
  const auto note = [&](const std::string& problem) {
    if (failure_.empty()) failure_ = fmt::format("row {} of {} {}", row, operand_, problem);
  };
  double squared_error = 0;
  double squared_norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i]) && std::isfinite(actual[i])) {
      squared_error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      squared_norm += expected[i] * expected[i];
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      note(fmt::format("has {} at {}, not {:.6g}", actual[i], i, expected[i]));
    }
  }
  if (squared_norm == 0 && squared_error != 0) note("should be exactly zero");
  if (relative(squared_error, squared_norm) > kRowSlack * tolerance_) {
    note(fmt::format("is off by {:.3g}; the limit for a row is {:.3g}", relative(squared_error, squared_norm),
                     kRowSlack * tolerance_));
  }
  squared_error_ += squared_error;
  squared_norm_ += squared_norm;
}

void RowComparison::add_rounded(DType type, int64_t row, std::span<const double> actual,
                                std::span<const double> expected) {
  // bf16 has the range of FP32, whose intermediate results vanish sooner.
  const double smallest = type == DType::fp16 ? 0x1p-14 : 0x1p-100;
  const double step = type == DType::fp16 ? 0x1p-24 : smallest;
  std::vector<double> accepted(expected.begin(), expected.end());
  for (size_t i = 0; i < expected.size(); ++i) {
    const bool tiny = expected[i] != 0 && std::abs(expected[i]) < smallest;
    if (tiny && std::abs(actual[i] - expected[i]) <= step) accepted[i] = actual[i];
  }
  add(row, actual, accepted);
}

Verdict RowComparison::verdict() const {
  Verdict verdict{relative(squared_error_, squared_norm_), failure_};
  if (verdict.ok() && verdict.error > tolerance_) {
    verdict.failure = fmt::format("{} is off by {:.3g}; the limit is {:.3g}", operand_, verdict.error, tolerance_);
  }
  return verdict;
}

}  // namespace tilewright
