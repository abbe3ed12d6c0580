#include "ops/small/indexer_inputs/simd.h"

#include <cmath>

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/indexer_inputs/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/block_quantize-inl.h"
#include "ops/small/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

using indexer_inputs::RowFormat;
using tw::indexer_inputs::Args;

void layer_norm(const Args& args, float* row, int count) {
  float sum = 0, squares = 0;
  for (int i = 0; i < count; ++i) sum += row[i];
  const float mean = sum / count;
  for (int i = 0; i < count; ++i) squares += (row[i] - mean) * (row[i] - mean);
  const float inverse_deviation = 1 / std::sqrt(squares / count + args.epsilon);
  for (int i = 0; i < count; ++i) row[i] = (row[i] - mean) * inverse_deviation * args.k_norm[i] + args.k_bias[i];
}

void rotate(const RowFormat& format, const float* angles, float* row) {
  const int pairs = angles == nullptr ? 0 : format.rotary_dim / 2;
  for (int pair = 0; pair < pairs; ++pair) {
    float& first = row[format.adjacent ? 2 * pair : pair];
    float& second = row[format.adjacent ? 2 * pair + 1 : pairs + pair];
    const float a = first, b = second;
    first = a * angles[pair] - b * angles[pairs + pair];
    second = a * angles[pairs + pair] + b * angles[pair];
  }
}

// Returns the row's scale, which is 1 unless it is FP8.
float store_row(const Args& args, const RowFormat& format, const float* row, const tw::View& to, int64_t outer,
                int64_t inner) {
  float scale = 1;
  if (is_fp8(format.out_dtype)) {
    with_fp8_type(format.out_dtype, [&](auto code) HWY_ATTR {
      scale = quantize_block<DType::fp32, code()>(row, format.head_dim, to.at<uint8_t>(outer, inner), args.rule);
    });
  } else {
    narrow(row, format.head_dim, format.out_dtype, to.at<Half>(outer, inner));
  }
  return scale;
}

void prepare_token(const Args& args, const RowFormat& format, int64_t token) {
  float row[indexer_inputs::kLargestHead];
  float* weights = args.weights_out.at<float>(token);
  upcast(format.weights_dtype, row_of(args.weights, format.weights_dtype, token), args.heads(), weights, args.scale);
  float cos_sin[indexer_inputs::kLargestHead];
  const float* angles = args.rotates(token) ? cos_sin : nullptr;
  if (angles != nullptr) {
    upcast(format.table_dtype, row_of(args.cos_sin, format.table_dtype, args.positions[token]), format.rotary_dim,
           cos_sin);
  }
  for (int head = 0; head < args.heads(); ++head) {
    upcast(format.dtype, args.q.at<Half>(token, head), format.head_dim, row);
    rotate(format, angles, row);
    weights[head] *= store_row(args, format, row, args.q_out, token, head);
  }
  const int slot = args.slots[token];
  if (!args.has_slot(slot)) return;
  upcast(format.dtype, args.k.at<Half>(token), format.head_dim, row);
  layer_norm(args, row, format.head_dim);
  rotate(format, angles, row);
  const float scale = store_row(args, format, row, args.k_cache, slot / args.page, slot % args.page);
  if (is_fp8(format.out_dtype)) *args.k_scales.at<float>(slot / args.page, slot % args.page) = scale;
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(prepare_token);

void prepare_indexer_inputs(const tw::indexer_inputs::Args& args, const indexer_inputs::RowFormat& format,
                            int threads) {
  for_rows(threads, args.tokens, int64_t{8} * (args.heads() + 1) * format.head_dim,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(prepare_token)(args, format, token); });
}

}  // namespace tilewright::cpu
#endif
