#pragma once

#include <optional>
#include <string_view>

#include "ops/gemm/shape.h"
#include "ops/signature.h"
#include "templates/gemm/args.h"

// The operands that every op made of GEMMs has. Each may have a leading dimension of experts.
namespace tilewright::gemm {

using Leading = std::optional<Dim>;

OperandSpec activations_spec(std::string_view name, const Shape& shape, Leading experts, Dim rows);
OperandSpec activation_scales_spec(std::string_view name, const Shape& shape, Leading experts, Dim rows);
OperandSpec weights_spec(std::string_view name, const Shape& shape, Leading experts);
OperandSpec weight_scales_spec(std::string_view name, const Shape& shape, Leading experts);
OperandSpec output_spec(const Shape& shape, Leading experts, Dim rows);

// The bytes of one expert's weights.
double weight_bytes(const Shape& shape);

tw::MatrixView matrix_view(const Tensor& tensor);
// Empty if `tensor` is null.
tw::ScaleView scale_view(const Tensor* tensor);

}  // namespace tilewright::gemm
