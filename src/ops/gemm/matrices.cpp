#include "ops/gemm/matrices.h"

namespace tilewright::gemm {

double weight_bytes(const Shape& shape) {
  if (shape.is_packed())
    return static_cast<double>(ceil_div(shape.n, tw::kPanelRows)) * shape.packed_layout().panel_bytes();
  return static_cast<double>(shape.n) * shape.k * size_of(shape.dtype);
}

tw::gemm::MatrixView matrix_view(const Tensor& tensor) {
  const int element = size_of(tensor.dtype);
  return {tensor.as<char>(), tensor.rank == 3 ? tensor.strides[0] * element : 0,
          tensor.strides[tensor.rank - 2] * element};
}

tw::gemm::ScaleView scale_view(const Tensor* tensor) {
  const tw::gemm::OutScaleView view = out_scale_view(tensor);
  return {view.data, view.group_stride, view.row_stride, view.block_stride};
}

tw::gemm::OutScaleView out_scale_view(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  const int rank = tensor->rank;
  // A lone row of scales serves every row.
  const int64_t row_stride = tensor->shape[rank - 2] == 1 ? 0 : tensor->strides[rank - 2];
  return {tensor->as<float>(), rank == 3 ? tensor->strides[0] : 0, row_stride, tensor->strides[rank - 1]};
}

tw::gemm::BiasView bias_view(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  return {tensor->as<char>(), tensor->rank == 2 ? tensor->strides[0] * size_of(tensor->dtype) : 0};
}

Work gemm_work(const Shape& shape, int64_t rows, int64_t experts, const EpilogueOperands& positions) {
  const double weights = shape.projections() * experts * weight_bytes(shape);
  const double row_bytes = shape.k * size_of(shape.dtype) + shape.n * size_of(shape.out_dtype);
  Work work{
      2.0 * shape.projections() * rows * shape.n * shape.k, weights + rows * row_bytes, shape.dtype, {kB}, weights};
  if (shape.act) work.main_operands.push_back(positions.up);
  return work;
}

tw::gemm::Args gemm_args(const Shape& shape, const Call& call, int64_t m, const EpilogueOperands& positions) {
  return {.a = matrix_view(call[kA]),
          .b = matrix_view(call[kB]),
          .out = matrix_view(call[kOut]),
          .a_scales = scale_view(call.operands[kAScales]),
          .b_scales = scale_view(call.operands[kBScales]),
          .up = shape.act ? matrix_view(call[positions.up]) : tw::gemm::MatrixView{},
          .up_scales = scale_view(call.operands[positions.up_scales]),
          .bias = bias_view(call.operands[positions.bias]),
          .up_bias = bias_view(call.operands[positions.up_bias]),
          .out_scales = out_scale_view(call.operands[positions.out_scales]),
          .m = static_cast<int>(m),
          .n = static_cast<int>(shape.n),
          .k = static_cast<int>(shape.k)};
}

}  // namespace tilewright::gemm
