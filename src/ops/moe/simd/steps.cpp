#include "ops/moe/simd/steps.h"

#include <algorithm>

#include "ops/moe/operands.h"

#define HWY_TARGET_INCLUDE "ops/moe/simd/steps.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/block_quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::moe::simd::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

float* floats_at(const Tensor& tensor, int64_t row) { return reinterpret_cast<float*>(tensor.address(row)); }

template <DType kType>
void quantize_row(const Tensor& values, int block, tw::ScaleRule rule, const Tensor& quantized, const Tensor& scales,
                  int64_t row) {
  const auto quantize =
      quantized.dtype == DType::e4m3fn ? quantize_block<kType, DType::e4m3fn> : quantize_block<kType, DType::e4m3fnuz>;
  for (int64_t i = 0; i < values.shape[1]; i += block) {
    floats_at(scales, row)[i / block] = quantize(values.address(row, i), std::min<int64_t>(block, values.shape[1] - i),
                                                 quantized.address(row, i), rule);
  }
}

void quantize_input_row(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token) {
  const auto quantize = shape.x_dtype == DType::bf16 ? quantize_row<DType::bf16> : quantize_row<DType::fp16>;
  quantize(call[kX], shape.up.block, {.power_of_two = shape.up.pow2}, scratch.x.values, scratch.x.made_scales, token);
}

template <DType kType>
void combine_typed(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token) {
  constexpr int64_t kStretchFloats = 1024;
  for (int64_t first = 0; first < shape.hidden; first += kStretchFloats) {
    const int64_t count = std::min(kStretchFloats, shape.hidden - first);
    alignas(64) float sums[kStretchFloats];
    std::fill_n(sums, round_up(count, kLanes), 0.0f);
    for (int64_t pair = token * shape.top_k; pair < (token + 1) * shape.top_k; ++pair) {
      if (!is_local_pair(shape, call, pair)) continue;
      const std::byte* results = scratch.results.address(pair, first);
      for (int64_t i = 0; i < count; i += kLanes) {
        store(hn::Add(load(sums + i), load_first<kType>(results + i * size_of(kType), count - i)), sums + i);
      }
    }
    convert<DType::fp32, kType>(sums, count, call[kOut].address(token, first), 1);
  }
}

void combine_row(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token) {
  const auto combine = shape.x_dtype == DType::bf16 ? combine_typed<DType::bf16> : combine_typed<DType::fp16>;
  combine(shape, call, scratch, token);
}

}  // namespace
}  // namespace tilewright::moe::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::moe::simd {

HWY_EXPORT(quantize_input_row);
HWY_EXPORT(combine_row);

void quantize_input(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token) {
  HWY_DYNAMIC_DISPATCH(quantize_input_row)(shape, call, scratch, token);
}

void combine(const Shape& shape, const Call& call, const Scratch& scratch, int64_t token) {
  HWY_DYNAMIC_DISPATCH(combine_row)(shape, call, scratch, token);
}

}  // namespace tilewright::moe::simd
#endif
