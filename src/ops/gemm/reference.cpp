#include "ops/gemm/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilewright::gemm {
namespace {

Row scaled_row(Row row, const HostTensor& scales, int64_t expert, int64_t scale_row, int block) {
  if (!scales.present()) return row;
  const Row factors = read_row(scales, expert, scale_row);
  for (size_t first = 0; first < row.size(); first += block) {
    const double factor = factors[first / block];
    for (size_t i = first; i < std::min(first + block, row.size()); ++i) row[i] *= factor;
  }
  return row;
}

}  // namespace

void fill_operand(HostTensor& values, HostTensor& scales, double deviation, Random& random) {
  if (!scales.present()) return values.fill_normal(random, deviation);
  const double fp8_deviation = fp8_maximum(values.dtype()) / 3;
  values.fill_normal(random, fp8_deviation);
  scales.fill([&] { return deviation / fp8_deviation * std::exp2(random.uniform(-1, 1)); });
}

Row read_row(const HostTensor& values, int64_t expert, int64_t row) {
  return values.rank() == 3 ? values.row(expert, row) : values.row(row);
}

Row read_activations(const Shape& shape, const HostTensor& values, const HostTensor& scales, int64_t expert,
                     int64_t row) {
  return scaled_row(read_row(values, expert, row), scales, expert, row, shape.block);
}

std::vector<Row> multiply(const Shape& shape, const std::vector<Row>& rows, const HostTensor& weights,
                          const HostTensor& scales, int64_t expert) {
  std::vector<Row> out(rows.size(), Row(shape.n));
  for (int64_t column = 0; column < shape.n && !rows.empty(); ++column) {
    const Row weight = scaled_row(read_row(weights, expert, column), scales, expert, column / shape.block, shape.block);
    for (size_t i = 0; i < rows.size(); ++i) {
      out[i][column] = std::transform_reduce(weight.begin(), weight.end(), rows[i].begin(), 0.0);
    }
  }
  return out;
}

}  // namespace tilewright::gemm
