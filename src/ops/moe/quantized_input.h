#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "ops/moe/shape.h"
#include "plan/call.h"
#include "templates/small/quantize_args.h"

namespace tilewright::moe {

// The input of one of the GEMMs in FP8, in a workspace. It is empty unless the weights are FP8.
struct QuantizedInput {
  QuantizedInput() = default;
  // take_rows and take_scales make a matrix of a type, rows and columns. `given` is the operand with a static scale.
  template <class TakeRows, class TakeScales>
  QuantizedInput(const Shape& shape, int64_t rows, int64_t columns, int given, const TakeRows& take_rows,
                 const TakeScales& take_scales)
      : given_operand(given) {
    if (!shape.up.scaled()) return;
    values = take_rows(shape.up.dtype, rows, columns);
    made_scales = take_scales(DType::fp32, has_one_scale(shape.scaling) ? 1 : rows,
                              shape.scales_blocks() ? ceil_div(columns, shape.up.block) : 1);
  }

  const Tensor& scales(const Call& call) const {
    return call.operands[given_operand] != nullptr ? call[given_operand] : made_scales;
  }

  // To fill it from 16-bit rows, if the shape `scales_rows`.
  tw::quantize::Args args_from(const Tensor& rows, const Shape& shape, const Call& call) const {
    const auto view_of = [](const Tensor& matrix) { return tw::View{matrix.data, {matrix.strides[0]}}; };
    return {.x = view_of(rows),
            .codes = view_of(values),
            .scales = view_of(made_scales),
            .m = static_cast<int>(values.shape[0]),
            .k = static_cast<int>(values.shape[1]),
            .rule = {.power_of_two = shape.up.pow2},
            .scaling = shape.scaling,
            .given_scale = call.data<float>(given_operand)};
  }

  Tensor values, made_scales;
  int given_operand = 0;
};

}  // namespace tilewright::moe
