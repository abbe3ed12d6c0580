#include "ops/small/rope/simd.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/parallel.h"

#define HWY_TARGET_INCLUDE "ops/small/rope/simd.cpp"
#include "backends/cpu/foreach_target.h"

#include "ops/small/rms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// A token's row of cos_sin.
struct Angles {
  const void* row;
  DType type;

  HWY_INLINE Floats load(int column, int count) const {
    if (type == DType::fp32) return load_first<DType::fp32>(static_cast<const float*>(row) + column, count);
    const Half* halves = static_cast<const Half*>(row) + column;
    return type == DType::bf16 ? load_first<DType::bf16>(halves, count) : load_first<DType::fp16>(halves, count);
  }
};

HWY_INLINE void rotate(Floats& a, Floats& b, Floats cosine, Floats sine) {
  const Floats new_a = hn::NegMulAdd(b, sine, hn::Mul(a, cosine));
  b = hn::MulAdd(a, sine, hn::Mul(b, cosine));
  a = new_a;
}

template <DType kType>
HWY_INLINE void rotate_halves(const NormalizedRow<kType>& from, Half* head, const Angles& cos_sin, int pairs) {
  for (int i = 0; i < pairs; i += kLanes) {
    Floats a = from.load(i, pairs - i);
    Floats b = from.load(pairs + i, pairs - i);
    rotate(a, b, cos_sin.load(i, pairs - i), cos_sin.load(pairs + i, pairs - i));
    store_first<kType>(a, head + i, pairs - i);
    store_first<kType>(b, head + pairs + i, pairs - i);
  }
}

template <DType kType>
HWY_INLINE void rotate_adjacent(const NormalizedRow<kType>& from, Half* head, const Angles& cos_sin, int pairs) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int count = std::min(pairs - i, kLanes);
    const int in_second = 2 * count - kLanes;
    float interleaved[2 * kLanes];
    store(from.load(2 * i, 2 * count), interleaved);
    store(in_second > 0 ? from.load(2 * i + kLanes, in_second) : splat(0), interleaved + kLanes);
    Floats a, b;
    hn::LoadInterleaved2(kFloats, interleaved, a, b);
    rotate(a, b, cos_sin.load(i, count), cos_sin.load(pairs + i, count));
    hn::StoreInterleaved2(a, b, kFloats, interleaved);
    store_first<kType>(load(interleaved), head + 2 * i, 2 * count);
    if (in_second > 0) store_first<kType>(load(interleaved + kLanes), head + 2 * i + kLanes, in_second);
  }
}

template <DType kType>
void update_heads(const tw::rope::Args& args, const RopeVariant& variant, int64_t token) {
  const bool rotates = args.rotary_dim > 0 && args.has_position(args.positions[token]);
  const int rotated = rotates ? args.rotary_dim : 0;
  const Angles cos_sin{row_of(args.cos_sin, variant.table_type, rotates ? args.positions[token] : 0),
                       variant.table_type};
  for (int head = 0; head < args.heads + args.kv_heads; ++head) {
    const bool is_q = head < args.heads;
    Half* values = is_q ? args.q.at<Half>(token, head) : args.k.at<Half>(token, head - args.heads);
    const auto* weights = static_cast<const Half*>(is_q ? args.q_norm : args.k_norm);
    const NormalizedRow<kType> from(values, args.head_dim, weights, args.epsilon, variant.zero_centered ? 1 : 0);
    if (variant.adjacent) {
      rotate_adjacent(from, values, cos_sin, rotated / 2);
    } else {
      rotate_halves(from, values, cos_sin, rotated / 2);
    }
    if (weights != nullptr) from.copy(rotated, args.head_dim - rotated, values + rotated);
  }
  if (!variant.v_norm) return;
  for (int head = 0; head < args.kv_heads; ++head) {
    Half* values = args.v.at<Half>(token, head);
    NormalizedRow<kType>(values, args.v_dim, nullptr, args.epsilon, 1).copy(0, args.v_dim, values);
  }
}

template <DType kType, DType kCodeType>
void store_divided(const Half* from, int count, float divisor, uint8_t* to) {
  for (int i = 0; i < count; i += kLanes) {
    store_first<kCodeType>(hn::Div(load_first<kType>(from + i, count - i), splat(divisor)), to + i, count - i);
  }
}

template <DType kType>
void rope_token(const tw::rope::Args& args, const RopeVariant& variant, int64_t token) {
  update_heads<kType>(args, variant, token);
  if (args.kv_heads == 0) return;
  const int slot = args.slots[token];
  if (!args.has_slot(slot)) return;
  const int page = slot / args.page;
  const int place = slot % args.page;
  const auto copy_to_cache = [&](const tw::View& from, const tw::View& cache, const float* scale, int dim) HWY_ATTR {
    for (int head = 0; head < args.kv_heads; ++head) {
      const Half* values = from.at<Half>(token, head);
      if (is_fp8(variant.cache_type)) {
        with_fp8_type(variant.cache_type, [&](auto code) HWY_ATTR {
          store_divided<kType, code()>(values, dim, *scale, cache.at<uint8_t>(page, place, head));
        });
      } else {
        std::memcpy(cache.at<Half>(page, place, head), values, dim * sizeof(Half));
      }
    }
  };
  copy_to_cache(args.k, args.k_cache, args.k_scale, args.head_dim);
  if (args.v_dim > 0) copy_to_cache(args.v, args.v_cache, args.v_scale, args.v_dim);
}

void rope_of(const tw::rope::Args& args, const RopeVariant& variant, int64_t token) {
  with_half_type(variant.type, [&](auto half) HWY_ATTR { rope_token<half()>(args, variant, token); });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(rope_of);

void rope(const tw::rope::Args& args, const RopeVariant& variant, int threads) {
  for_rows(threads, args.tokens, int64_t{4} * (args.heads + 2 * args.kv_heads) * args.head_dim,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(rope_of)(args, variant, token); });
}

}  // namespace tilewright::cpu
#endif
