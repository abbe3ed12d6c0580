#include <cmath>
#include <limits>

#include "ops/attention/simd/block.h"

#define HWY_TARGET_INCLUDE "ops/attention/simd/output.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/block_quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {

void narrow_row(const float* from, int count, DType type, void* to, float scale) {
  cpu::HWY_NAMESPACE::narrow(from, count, type, to, scale);
}

float quantize_floats(const float* from, int count, DType type, void* to, tw::ScaleRule rule) {
  using cpu::HWY_NAMESPACE::quantize_block;
  return type == DType::e4m3fn ? quantize_block<DType::fp32, DType::e4m3fn>(from, count, to, rule)
                               : quantize_block<DType::fp32, DType::e4m3fnuz>(from, count, to, rule);
}

}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::attention::simd {
namespace {

HWY_EXPORT(narrow_row);
HWY_EXPORT(quantize_floats);

constexpr float kLowest = -std::numeric_limits<float>::infinity();

// What rescales partials that are relative to `own` to the joint maximum.
float rescale(float own, float maximum) { return own == maximum ? 1 : std::exp(own - maximum); }

}  // namespace

void merge_partials(const Block& block, const Partials& other, const Partials& partials) {
  for (int row = 0; row < block.rows; ++row) {
    const float maximum = std::max(partials.maxima[row], other.maxima[row]);
    const float own = rescale(partials.maxima[row], maximum), added = rescale(other.maxima[row], maximum);
    partials.maxima[row] = maximum;
    partials.sums[row] = partials.sums[row] * own + other.sums[row] * added;
    for (int64_t i = row * partials.stride; i < row * partials.stride + block.job.shape.v_dim; ++i) {
      partials.outputs[i] = partials.outputs[i] * own + other.outputs[i] * added;
    }
  }
}

void write_block(const Block& block, const Partials& partials) {
  const Job& job = block.job;
  const Tensor& out = job.out;
  for (int row = 0; row < block.rows; ++row) {
    const int64_t token = block.token(row), head = block.head(row);
    const float sink = job.shape.sinks ? job.call.data<float>(kSinks)[head] : kLowest;
    const float maximum = std::max(partials.maxima[row], sink);
    const float own = rescale(partials.maxima[row], maximum);
    // With neither keys nor a sink, the sink's share is 1 and gives zeros and an lse of -inf.
    const float total = partials.sums[row] * own + rescale(sink, maximum);
    HWY_DYNAMIC_DISPATCH(narrow_row)(partials.outputs + row * partials.stride, job.shape.v_dim, out.dtype,
                                     out.address(token, head), job.v_scale * own / total);
    if (job.shape.lse) *reinterpret_cast<float*>(job.call[kLse].address(token, head)) = maximum + std::log(total);
  }
}

void quantize_token(const Job& job, int64_t token) {
  constexpr int kLargestBlock = 128;
  const Shape& shape = job.shape;
  const Tensor& out = job.call[kOut];
  const auto* row = reinterpret_cast<const float*>(job.out.address(token));
  const int64_t columns = int64_t{shape.heads} * shape.v_dim;
  for (int64_t first = 0; first < columns; first += shape.block) {
    const int64_t end = std::min(first + shape.block, columns);
    std::array<std::byte, kLargestBlock> values{};
    *reinterpret_cast<float*>(job.call[kOutScales].address(token, first / shape.block)) =
        HWY_DYNAMIC_DISPATCH(quantize_floats)(row + first, static_cast<int>(end - first), out.dtype, values.data(),
                                              {.power_of_two = shape.pow2});
    // The heads of `out` need not be adjacent.
    for (int64_t column = first; column < end;) {
      const int64_t count = std::min(end - column, shape.v_dim - column % shape.v_dim);
      std::copy_n(values.begin() + (column - first), count,
                  out.address(token, column / shape.v_dim, column % shape.v_dim));
      column += count;
    }
  }
}

}  // namespace tilewright::attention::simd
#endif
