#pragma once

#include <cstdint>
#include <vector>

#include "ops/gemm/shape.h"
#include "plan/checking/test_case.h"

// Test inputs and the float64 GEMM, for every op made of GEMMs.
namespace tilewright::gemm {

using Row = std::vector<double>;

// Draws values of about `deviation`. With FP8 the quantised values span their range, and no two scales are alike.
void fill_operand(HostTensor& values, HostTensor& scales, double deviation, Random& random);

// Row `row` of a matrix; of that of `expert`, if the tensor has one for each.
Row read_row(const HostTensor& values, int64_t expert, int64_t row);
// As read_row, times its scales if there are any.
Row read_activations(const Shape& shape, const HostTensor& values, const HostTensor& scales, int64_t expert,
                     int64_t row);

// rows * transpose(an expert's weights).
std::vector<Row> multiply(const Shape& shape, const std::vector<Row>& rows, const HostTensor& weights,
                          const HostTensor& scales, int64_t expert);

}  // namespace tilewright::gemm
