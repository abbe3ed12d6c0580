#include <cmath>
#include <limits>

#include "ops/attention/simd/block.h"

#define HWY_TARGET_INCLUDE "ops/attention/simd/output.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::attention::simd::HWY_NAMESPACE {

void narrow_row(const float* from, int count, DType type, void* to, float scale) {
  cpu::HWY_NAMESPACE::narrow(from, count, type, to, scale);
}

}  // namespace tilewright::attention::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::attention::simd {
namespace {

HWY_EXPORT(narrow_row);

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
  const Tensor& out = job.call[kOut];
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

}  // namespace tilewright::attention::simd
#endif
