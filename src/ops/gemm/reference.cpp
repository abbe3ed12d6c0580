#include "ops/gemm/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "ops/common/quantized_output.h"
#include "ops/formats/quantized_matrix.h"
#include "ops/small/activation.h"

namespace tilewright::gemm {
namespace {

Tensor matrix_of(const HostTensor& tensor, int64_t expert) {
  // It is only read.
  return tensor.present() ? tensor.view_in(const_cast<std::byte*>(tensor.storage().data())).matrix(expert) : Tensor{};
}

void read_weights(const Shape& shape, const Projection& projection, int64_t expert, int64_t row, Row& out) {
  const Tensor values = matrix_of(projection.weights, expert);
  if (shape.is_packed())
    return dequantize_row(formats::PackedMatrix{shape.packed_layout(), shape.dtype, values}, row, out);
  dequantize_row(formats::QuantizedMatrix{shape.b_format, shape.k, values, matrix_of(projection.scales, expert)}, row,
                 out);
}

// A kernel may round to bf16 before it quantises, and may round an INT4 weight to `dtype`.
double output_tolerance(const Shape& shape) {
  const double of_out = tolerance_of(shape.quantizes() ? DType::bf16 : shape.out_dtype);
  return shape.b_format.element == tw::Element::int4 ? std::max(of_out, tolerance_of(shape.dtype)) : of_out;
}

// A tie goes to the even code.
double nearest_e2m1(double value) {
  constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  size_t code = 0;
  for (; code + 1 < kMagnitudes.size(); ++code) {
    const double middle = (kMagnitudes[code] + kMagnitudes[code + 1]) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
  }
  return std::copysign(kMagnitudes[code], value);
}

// Quotients are defined in fp32, and 16-bit inputs often land exactly on ties.
double fp4_group_scale(const Shape& shape, std::span<const double> group, float global_scale) {
  double largest = 0;
  for (const double value : group) {
    if (!std::isfinite(value)) return std::numeric_limits<double>::quiet_NaN();
    largest = std::max(largest, std::abs(value));
  }
  if (shape.has_global_scale()) return round_to(DType::e4m3fn, static_cast<float>(largest) / (6 * global_scale));
  // The least power of two under which the group stays below 7, within what the 16-bit type can hold.
  const double exponent = std::floor(std::log2(largest / 7)) + 1;
  return std::exp2(std::clamp(exponent, -126.0, shape.dtype == DType::fp16 ? 13.0 : 125.0));
}

}  // namespace

Row quantized_to_fp4(const Shape& shape, Row row, const HostTensor& global_scale) {
  const auto global = static_cast<float>(global_scale.present() ? global_scale.get(0) : 1);
  for (size_t first = 0; first < row.size(); first += shape.b_format.group) {
    const std::span group = std::span(row).subspan(first, shape.b_format.group);
    const double scale = fp4_group_scale(shape, group, global);
    const float divisor = static_cast<float>(scale) * global;
    for (double& value : group) {
      value = (divisor > 0 ? nearest_e2m1(static_cast<float>(value) / divisor) : 0) * scale * global;
    }
  }
  return row;
}

Row read_row(const HostTensor& values, int64_t expert, int64_t row) {
  return values.rank() == 3 ? values.row(expert, row) : values.row(row);
}

Row read_activations(const Shape& shape, const HostTensor& values, const HostTensor& scales, int64_t expert,
                     int64_t row) {
  if (shape.fp4_activations) return quantized_to_fp4(shape, read_row(values, expert, row), scales);
  Row out(shape.k);
  dequantize_row(
      formats::QuantizedMatrix{shape.a_format, shape.k, matrix_of(values, expert), matrix_of(scales, expert)}, row,
      out);
  return out;
}

std::vector<Row> multiply(const Shape& shape, const std::vector<Row>& rows, const Projection& projection,
                          int64_t expert) {
  if (rows.empty()) return {};
  const HostTensor& bias = projection.bias;
  std::vector<Row> out(rows.size(), bias.present() ? bias.row(bias.rank() == 2 ? expert : 0) : Row(shape.n));
  Row weight(shape.k);
  for (int64_t column = 0; column < shape.n; ++column) {
    read_weights(shape, projection, expert, column, weight);
    if (projection.is_rounded) {
      for (double& value : weight) value = round_to(shape.dtype, value);
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      out[i][column] += std::transform_reduce(weight.begin(), weight.end(), rows[i].begin(), 0.0);
    }
  }
  return out;
}

std::vector<Row> multiply_gated(const Shape& shape, const std::vector<Row>& rows, const Projection& gate,
                                const Projection& up, int64_t expert) {
  const std::vector<Row> gates = multiply(shape, rows, gate, expert);
  std::vector<Row> out = multiply(shape, rows, up, expert);
  for (size_t i = 0; i < out.size(); ++i) {
    for (int64_t column = 0; column < shape.n; ++column) {
      out[i][column] = small::reference_act_and_mul(shape.act.value(), gates[i][column], out[i][column]);
    }
  }
  return out;
}

OutputComparison::OutputComparison(const Shape& shape, const EpilogueOperands& positions, const TestCase& before,
                                   const TestCase& after)
    : shape_(shape),
      positions_(positions),
      before_(before),
      after_(after),
      comparison_("out", output_tolerance(shape)) {}

void OutputComparison::add_computed(int64_t expert, const std::vector<int64_t>& rows) {
  std::vector<Row> inputs;
  inputs.reserve(rows.size());
  for (const int64_t row : rows)
    inputs.push_back(read_activations(shape_, before_[kA], before_[kAScales], expert, row));
  const auto expected = [&](bool is_rounded) {
    const Projection b{before_[kB], before_[kBScales], before_[positions_.bias], is_rounded};
    const Projection up{before_[positions_.up], before_[positions_.up_scales], before_[positions_.up_bias], is_rounded};
    return shape_.act ? multiply_gated(shape_, inputs, b, up, expert) : multiply(shape_, inputs, b, expert);
  };
  const RowComparison earlier_rows = comparison_;
  compare(expert, rows, expected(false));
  if (!shape_.act || shape_.b_format.element != tw::Element::int4 || comparison_.verdict().ok()) return;
  // A narrow row in an activation's tail magnifies a kernel's rounding of the weights, so that is made here too.
  comparison_ = earlier_rows;
  compare(expert, rows, expected(true));
}

void OutputComparison::compare(int64_t expert, const std::vector<int64_t>& rows, const std::vector<Row>& expected) {
  const DType out_dtype = after_[kOut].dtype();
  for (size_t i = 0; i < rows.size(); ++i) {
    Row actual = read_row(after_[kOut], expert, rows[i]);
    if (shape_.quantizes()) {
      actual = before_quantizing(out_dtype, shape_.block, actual,
                                 read_row(after_[positions_.out_scales], expert, rows[i]), expected[i], shape_.pow2);
    }
    // An activation's tail gives values that are too small for the type.
    if (shape_.act) {
      comparison_.add_rounded(out_dtype, number_of(expert, rows[i]), actual, expected[i]);
    } else {
      comparison_.add(number_of(expert, rows[i]), actual, expected[i]);
    }
  }
}

void OutputComparison::add_unused(int64_t expert, int64_t row) {
  for (const int operand : {int{kOut}, positions_.out_scales}) {
    if (!after_[operand].present()) continue;
    comparison_.add(number_of(expert, row), read_row(after_[operand], expert, row),
                    read_row(before_[operand], expert, row));
  }
}

int64_t OutputComparison::number_of(int64_t expert, int64_t row) const {
  return after_[kOut].rank() == 3 ? expert * after_[kOut].extent(1) + row : row;
}

}  // namespace tilewright::gemm
