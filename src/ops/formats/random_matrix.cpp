#include "ops/formats/random_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/arithmetic.h"

namespace tilewright::formats {
namespace {

Tensor matrix_in(std::vector<std::byte>& storage, DType dtype, int64_t rows, int64_t columns) {
  storage.resize(rows * columns * size_of(dtype));
  return Tensor::dense(storage.data(), dtype, {rows, columns});
}

// Of uniformly drawn elements, less their zero points.
double element_deviation(const tw::Format& format) {
  if (format.element == tw::Element::e2m1) return 2.9;
  return format.zeros ? 6.5 : 4.6;
}

}  // namespace

RandomMatrix::RandomMatrix(const tw::Format& format, DType dtype, int64_t n, int64_t k, double deviation,
                           Random& random)
    : view_{format, k, matrix_in(values_, DType::uint8, n, ceil_div(k, 2))} {
  const int64_t groups = ceil_div(k, view_.scale_span());
  view_.scales = matrix_in(scales_, scale_dtype(format, dtype), n, groups);
  if (format.zeros) view_.zeros = matrix_in(zeros_, DType::uint8, n, groups);
  if (format.row_scales) view_.row_scales = matrix_in(row_scales_, DType::fp32, n, 1);
  for (size_t first = 0; first < values_.size(); first += sizeof(uint64_t)) {
    const uint64_t bits = random.bits();
    std::memcpy(&values_[first], &bits, std::min(sizeof bits, values_.size() - first));
  }
  for (std::byte& zero : zeros_) zero = static_cast<std::byte>(random.below(16));
  for (int64_t row = 0; row < n; ++row) draw_scales(row, deviation / element_deviation(format), random);
}

void RandomMatrix::draw_scales(int64_t row, double deviation, Random& random) const {
  const tw::Format& format = view_.format;
  double typical = deviation;
  if (format.row_scales) {
    typical = std::exp2(random.uniform(-7, 8));
    store_value(DType::fp32, view_.row_scales.address(row), deviation / typical);
  }
  for (int64_t group = 0; group < view_.scales.shape[1]; ++group) {
    double scale = typical * random.uniform(0.4, 1.6);
    if (format.scale_type == tw::ScaleType::ue8m0) scale = 127 + std::round(std::log2(scale));
    if (format.scale_type == tw::ScaleType::half && random.below(4) == 0) scale = -scale;
    store_value(view_.scales.dtype, view_.scales.address(row, group), scale);
  }
}

}  // namespace tilewright::formats
