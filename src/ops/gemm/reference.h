#pragma once

#include <cstdint>
#include <vector>

#include "ops/gemm/operands.h"
#include "ops/gemm/shape.h"
#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"

// The float64 GEMM, for every op made of GEMMs.
namespace tilewright::gemm {

using Row = std::vector<double>;

// Row `row` of a matrix; of that of `expert`, if the tensor has one for each.
Row read_row(const HostTensor& values, int64_t expert, int64_t row);
// What a GEMM with activations=fp4 sees of a row. `global_scale` is present with NVFP4.
Row quantized_to_fp4(const Shape& shape, Row row, const HostTensor& global_scale);
// As read_row, times its scales if there are any, or quantised to FP4.
Row read_activations(const Shape& shape, const HostTensor& values, const HostTensor& scales, int64_t expert,
                     int64_t row);

// Its scales and its bias may be absent.
struct Projection {
  const HostTensor &weights, &scales, &bias;
  bool is_rounded = false;  // each dequantised weight, to the shape's dtype
};

// rows * transpose(an expert's weights) + its bias.
std::vector<Row> multiply(const Shape& shape, const std::vector<Row>& rows, const Projection& projection,
                          int64_t expert);
// act_and_mul of the two projections, by `shape.act`.
std::vector<Row> multiply_gated(const Shape& shape, const std::vector<Row>& rows, const Projection& gate,
                                const Projection& up, int64_t expert);

// Compares the output of `gemm` or `grouped_gemm` with the reference.
class OutputComparison {
 public:
  OutputComparison(const Shape& shape, const EpilogueOperands& positions, const TestCase& before,
                   const TestCase& after);

  // These rows meet the weights of `expert`.
  void add_computed(int64_t expert, const std::vector<int64_t>& rows);
  // This one must be as it was.
  void add_unused(int64_t expert, int64_t row);
  Verdict verdict() const { return comparison_.verdict(); }

 private:
  void compare(int64_t expert, const std::vector<int64_t>& rows, const std::vector<Row>& expected);
  // Counts through the experts, where each has its own rows.
  int64_t number_of(int64_t expert, int64_t row) const;

  const Shape& shape_;
  EpilogueOperands positions_;
  const TestCase &before_, &after_;
  RowComparison comparison_;
};

}  // namespace tilewright::gemm
