#include "ops/small/simd.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/parallel.h"
#include "backends/cpu/targets.h"
#include "templates/formats/fp8_conversion.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/small/simd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd-inl.h"
#include "ops/small/activation-inl.h"
#include "ops/small/block_quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// The bits of either 16-bit type.
using Half = uint16_t;

// As with_type, for two candidates, which keeps the code small.
template <DType kFirst, DType kSecond, class Action>
HWY_INLINE void with_either(DType type, const Action& action) {
  if (type == kFirst) return action(std::integral_constant<DType, kFirst>());
  action(std::integral_constant<DType, kSecond>());
}

template <class Action>
HWY_INLINE void with_half_type(DType type, const Action& action) {
  with_either<DType::bf16, DType::fp16>(type, action);
}

template <class Action>
HWY_INLINE void with_fp8_type(DType type, const Action& action) {
  with_either<DType::e4m3fn, DType::e4m3fnuz>(type, action);
}

template <DType kType>
void rmsnorm_row(const tw::RmsNormArgs& args, int64_t token, int head) {
  const int hidden = args.hidden;
  const Half* row = args.x.at<Half>(token, head);
  if (args.residual.data != nullptr) {
    Half* residual = args.residual.at<Half>(token, head);
    for (int i = 0; i < hidden; i += kLanes) {
      const Floats sum = hn::Add(load_first<kType>(residual + i, hidden - i), load_first<kType>(row + i, hidden - i));
      store_first<kType>(sum, residual + i, hidden - i);
    }
    row = residual;
  }
  Floats squares = splat(0);
  for (int i = 0; i < hidden; i += kLanes) {
    const Floats values = load_first<kType>(row + i, hidden - i);
    squares = hn::MulAdd(values, values, squares);
  }
  const Floats factor = splat(1 / std::sqrt(sum_of(squares) / hidden + args.epsilon));
  const Half* weight = args.weight.at<Half>(0);
  Half* out = args.out.at<Half>(token, head);
  for (int i = 0; i < hidden; i += kLanes) {
    const Floats normalised = hn::Mul(load_first<kType>(row + i, hidden - i), factor);
    store_first<kType>(hn::Mul(normalised, load_first<kType>(weight + i, hidden - i)), out + i, hidden - i);
  }
}

template <DType kType>
void activation_row(const tw::ActivationArgs& args, tw::Activation kind, int64_t token) {
  const int inter = args.inter;
  const Half* gate = args.gate.at<Half>(token);
  const Half* up = args.up.at<Half>(token);
  Half* out = args.out.at<Half>(token);
  for (int i = 0; i < inter; i += kLanes) {
    const Floats activated = activate(kind, load_first<kType>(gate + i, inter - i));
    store_first<kType>(hn::Mul(activated, load_first<kType>(up + i, inter - i)), out + i, inter - i);
  }
}

// Rotates `count` pairs (a, b), at most kLanes.
HWY_INLINE void rotate(Floats& a, Floats& b, const float* cosines, const float* sines, int count) {
  const Floats cosine = load_first<DType::fp32>(cosines, count);
  const Floats sine = load_first<DType::fp32>(sines, count);
  const Floats new_a = hn::NegMulAdd(b, sine, hn::Mul(a, cosine));
  b = hn::MulAdd(a, sine, hn::Mul(b, cosine));
  a = new_a;
}

template <DType kType>
HWY_INLINE void rotate_halves(Half* head, const float* cos_sin, int pairs) {
  for (int i = 0; i < pairs; i += kLanes) {
    Floats a = load_first<kType>(head + i, pairs - i);
    Floats b = load_first<kType>(head + pairs + i, pairs - i);
    rotate(a, b, cos_sin + i, cos_sin + pairs + i, pairs - i);
    store_first<kType>(a, head + i, pairs - i);
    store_first<kType>(b, head + pairs + i, pairs - i);
  }
}

template <DType kType>
HWY_INLINE void rotate_adjacent(Half* head, const float* cos_sin, int pairs) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int count = std::min(pairs - i, kLanes);
    float interleaved[2 * kLanes] = {};
    convert<kType, DType::fp32>(head + 2 * i, 2 * count, interleaved, 1);
    Floats a, b;
    hn::LoadInterleaved2(kFloats, interleaved, a, b);
    rotate(a, b, cos_sin + i, cos_sin + pairs + i, count);
    hn::StoreInterleaved2(a, b, kFloats, interleaved);
    convert<DType::fp32, kType>(interleaved, 2 * count, head + 2 * i, 1);
  }
}

template <DType kType>
void rotate_heads(const tw::RopeArgs& args, bool adjacent, int64_t token) {
  const float* cos_sin = args.cos_sin.at<float>(args.positions[token]);
  for (int head = 0; head < args.heads + args.kv_heads; ++head) {
    Half* values = head < args.heads ? args.q.at<Half>(token, head) : args.k.at<Half>(token, head - args.heads);
    if (adjacent) {
      rotate_adjacent<kType>(values, cos_sin, args.rotary_dim / 2);
    } else {
      rotate_halves<kType>(values, cos_sin, args.rotary_dim / 2);
    }
  }
}

template <DType kType, DType kCodeType>
void store_divided(const Half* from, int count, float divisor, uint8_t* to) {
  for (int i = 0; i < count; i += kLanes) {
    store_first<kCodeType>(hn::Div(load_first<kType>(from + i, count - i), splat(divisor)), to + i, count - i);
  }
}

template <DType kType>
void rope_token(const tw::RopeArgs& args, DType cache_type, bool adjacent, int64_t token) {
  if (args.rotary_dim > 0 && args.has_position(args.positions[token])) rotate_heads<kType>(args, adjacent, token);
  const int slot = args.slots[token];
  if (!args.has_slot(slot)) return;
  const int page = slot / args.page;
  const int place = slot % args.page;
  const auto copy_to_cache = [&](const tw::View& from, const tw::View& cache, const float* scale, int dim) HWY_ATTR {
    for (int head = 0; head < args.kv_heads; ++head) {
      const Half* values = from.at<Half>(token, head);
      if (is_fp8(cache_type)) {
        with_fp8_type(cache_type, [&](auto code) HWY_ATTR {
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

// A band is the rows that share their scales.
template <DType kType, DType kCodeType>
void quantize_band(const tw::QuantizeArgs& args, int block_rows, int block, int64_t band) {
  using Value = std::conditional_t<kType == DType::fp32, float, Half>;
  const int64_t first_row = band * block_rows;
  const int64_t end_row = std::min<int64_t>(first_row + block_rows, args.m);
  for (int column = 0; column < args.k; column += block) {
    const int count = std::min(block, args.k - column);
    float& scale = *args.scales.at<float>(band, column / block);
    if (block_rows == 1) {
      scale = quantize_block<kType, kCodeType>(args.x.at<Value>(band) + column, count,
                                               args.codes.at<uint8_t>(band) + column, args.rule);
      continue;
    }
    float largest = 0;
    for (int64_t row = first_row; row < end_row; ++row) {
      largest = std::max(largest, largest_finite_magnitude<kType>(args.x.at<Value>(row) + column, count));
    }
    scale = block_scale(kCodeType, largest, args.rule);
    for (int64_t row = first_row; row < end_row; ++row) {
      quantize_values<kType, kCodeType>(args.x.at<Value>(row) + column, count, scale,
                                        args.codes.at<uint8_t>(row) + column);
    }
  }
}

template <DType kType>
using Fp8 = std::conditional_t<kType == DType::e4m3fn, tw::e4m3fn, tw::e4m3fnuz>;

template <class From, class To>
void convert_row(const tw::ConvertFp8Args& args, int64_t row) {
  const int k = args.k;
  const uint8_t* codes = args.codes.at<uint8_t>(row);
  uint8_t* out_codes = args.out_codes.at<uint8_t>(row);
#pragma omp simd
  for (int i = 0; i < k; ++i) out_codes[i] = tw::converted_code<From, To>(codes[i]);
  if (row % args.block_rows != 0) return;
  const int64_t band = row / args.block_rows;
  for (int64_t across = 0; across * args.block < k; ++across) {
    *args.out_scales.at<float>(band, across) = *args.scales.at<float>(band, across) * tw::kScaleFactor<From, To>;
  }
}

}  // namespace

void rmsnorm_of(const tw::RmsNormArgs& args, DType type, int64_t token) {
  with_half_type(type, [&](auto half) HWY_ATTR {
    for (int head = 0; head < args.heads; ++head) rmsnorm_row<half()>(args, token, head);
  });
}

void activation_of(const tw::ActivationArgs& args, DType type, tw::Activation kind, int64_t token) {
  with_half_type(type, [&](auto half) HWY_ATTR { activation_row<half()>(args, kind, token); });
}

void rope_of(const tw::RopeArgs& args, DType type, DType cache_type, bool adjacent, int64_t token) {
  with_half_type(type, [&](auto half) HWY_ATTR { rope_token<half()>(args, cache_type, adjacent, token); });
}

void quantize_of(const tw::QuantizeArgs& args, DType type, DType code_type, int block_rows, int block, int64_t band) {
  with_fp8_type(code_type, [&](auto code) HWY_ATTR {
    constexpr DType kCodeType = decltype(code)::value;
    if (type == DType::fp32) return quantize_band<DType::fp32, kCodeType>(args, block_rows, block, band);
    with_half_type(type, [&](auto half) HWY_ATTR { quantize_band<half(), kCodeType>(args, block_rows, block, band); });
  });
}

void convert_of(const tw::ConvertFp8Args& args, DType from, DType to, int64_t row) {
  with_fp8_type(from, [&](auto source) HWY_ATTR {
    with_fp8_type(to,
                  [&](auto target) HWY_ATTR { convert_row<Fp8<decltype(source)::value>, Fp8<target()>>(args, row); });
  });
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {
namespace {

HWY_EXPORT(rmsnorm_of);
HWY_EXPORT(activation_of);
HWY_EXPORT(rope_of);
HWY_EXPORT(quantize_of);
HWY_EXPORT(convert_of);

// `work_per_row` is as in parallel.h.
template <class Body>
void for_rows(int threads, int64_t rows, int64_t work_per_row, const Body& body) {
  parallel_for(threads, rows, rows * work_per_row, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

}  // namespace

void rmsnorm(const tw::RmsNormArgs& args, DType type, int threads) {
  for_rows(threads, args.tokens, int64_t{4} * args.heads * args.hidden,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(rmsnorm_of)(args, type, token); });
}

void activation(const tw::ActivationArgs& args, DType type, tw::Activation kind, int threads) {
  for_rows(threads, args.tokens, int64_t{8} * args.inter,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(activation_of)(args, type, kind, token); });
}

void embedding(const tw::EmbeddingArgs& args, int threads) {
  const int64_t row_bytes = int64_t{2} * args.hidden;
  for_rows(threads, args.tokens, row_bytes, [&](int64_t token) {
    const int id = args.ids[token];
    if (id >= 0 && id < args.table_rows) {
      std::memcpy(args.out.at<uint16_t>(token), args.table.at<uint16_t>(id), row_bytes);
    } else {
      std::memset(args.out.at<uint16_t>(token), 0, row_bytes);
    }
  });
}

void rope(const tw::RopeArgs& args, DType type, DType cache_type, bool adjacent, int threads) {
  for_rows(threads, args.tokens, int64_t{4} * (args.heads + 2 * args.kv_heads) * args.head_dim,
           [&](int64_t token) { HWY_DYNAMIC_DISPATCH(rope_of)(args, type, cache_type, adjacent, token); });
}

void quantize(const tw::QuantizeArgs& args, DType type, DType code_type, int block_rows, int block, int threads) {
  for_rows(threads, ceil_div(args.m, block_rows), int64_t{6} * block_rows * args.k,
           [&](int64_t band) { HWY_DYNAMIC_DISPATCH(quantize_of)(args, type, code_type, block_rows, block, band); });
}

void convert_fp8(const tw::ConvertFp8Args& args, DType from, DType to, int threads) {
  for_rows(threads, args.m, int64_t{2} * args.k,
           [&](int64_t row) { HWY_DYNAMIC_DISPATCH(convert_of)(args, from, to, row); });
}

}  // namespace tilewright::cpu
#endif
