#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "core/tensor.h"
#include "plan/call.h"
#include "templates/formats/format.h"
#include "templates/small/activation_constants.h"

// The operands of one GEMM on the cpu device.
namespace tilewright::gemm::simd {

// Which row of a tensor each row of a GEMM is: those from `first` on, or the entries of a list from there.
struct RowMap {
  const int32_t* list = nullptr;
  int64_t first = 0;
  int divisor = 1;  // of the list's entries

  int64_t operator()(int64_t row) const { return list == nullptr ? first + row : list[first + row] / divisor; }
};

// An operand as a matrix: itself, or the one of `expert` if it has one for each. Empty if the call lacks it.
inline Tensor matrix_of(const Call& call, int operand, int64_t expert = 0) {
  return call.operands[operand] != nullptr ? call[operand].matrix(expert) : Tensor{};
}

// The same for an operand that is a vector.
inline Tensor vector_of(const Call& call, int operand, int64_t expert = 0) {
  if (call.operands[operand] == nullptr) return {};
  const Tensor& all = call[operand];
  if (all.rank == 1) return all;
  return {all.address(expert), all.dtype, 1, {all.shape[1]}, {all.strides[1]}};
}

struct Weights {
  Tensor values, scales, bias;
};

inline Weights weights_of(const Call& call, int values, int scales, int bias, int64_t expert) {
  return {matrix_of(call, values, expert), matrix_of(call, scales, expert), vector_of(call, bias, expert)};
}

// One GEMM of `m` rows, with tensors as ops/gemm/operands.h describes them. Those that it lacks are empty.
struct Args {
  int64_t m;
  Tensor a, a_scales;
  Weights b, up;
  Tensor out, out_scales;
  int block;
  std::optional<tw::Activation> act;
  RowMap a_rows, out_rows;
  // An fp32 matrix whose elements, in order, multiply the rows of a 16-bit out.
  Tensor row_factors;
  // CpuGemm sets these two from its problem.
  tw::Format b_format;
  bool pow2 = false;

  int64_t n() const { return out.shape[1]; }
  int64_t k() const { return a.shape[1]; }
  int block_shift() const { return std::countr_zero(static_cast<unsigned>(block)); }
  bool quantizes() const { return is_fp8(out.dtype); }
  int64_t weight_bytes() const {
    return (act ? 2 : 1) * b.values.shape[0] * b.values.shape[1] * size_of(b.values.dtype);
  }
  const std::byte* a_row(int64_t row) const { return a.address(a_rows(row)); }

  Args rows(int64_t first, int64_t count) const {
    Args part = *this;
    part.m = count;
    part.a_rows.first += first;
    part.out_rows.first += first;
    return part;
  }

  Args with_up_as_b() const {
    Args other = *this;
    other.b = up;
    return other;
  }
};

// For a call of `gemm` or `grouped_gemm`, whose operands have the same names.
template <class Operand, class Shape>
Args args_of(const Shape& shape, const Call& call, int64_t m, int64_t expert = 0, RowMap rows = {}) {
  return {.m = m,
          .a = matrix_of(call, Operand::kA, expert),
          .a_scales = matrix_of(call, Operand::kAScales, expert),
          .b = weights_of(call, Operand::kB, Operand::kBScales, Operand::kBias, expert),
          .up = weights_of(call, Operand::kUp, Operand::kUpScales, Operand::kUpBias, expert),
          .out = matrix_of(call, Operand::kOut, expert),
          .out_scales = matrix_of(call, Operand::kOutScales, expert),
          .block = shape.block,
          .act = shape.act,
          .a_rows = rows,
          .out_rows = rows};
}

// The scales of one row of FP8, by the column of the matrix that they apply to.
class RowScales {
 public:
  static RowScales of_a(const Args& args, int64_t row) { return {args, args.a_scales, args.a_rows(row)}; }
  static RowScales of_b(const Args& args, int64_t row) {
    return {args, args.b.scales, args.b_format.scales_whole_rows() ? row : row >> args.block_shift()};
  }

  RowScales() = default;

  float at(int64_t column) const { return first_[(column >> shift_) * stride_]; }

 private:
  RowScales(const Args& args, const Tensor& scales, int64_t row)
      : first_(scales.as<float>() + row * stride_of(scales, 0)),
        stride_(stride_of(scales, 1)),
        shift_(args.block_shift()) {}

  // A dimension with one entry serves all the rows, or all of K.
  static int64_t stride_of(const Tensor& scales, int dim) { return scales.shape[dim] == 1 ? 0 : scales.strides[dim]; }

  const float* first_ = nullptr;
  int64_t stride_ = 0;
  int shift_ = 0;
};

}  // namespace tilewright::gemm::simd
