// Vector helpers for the simd tier. A file that uses them is compiled once for each instruction set:
//
//   #define HWY_TARGET_INCLUDE "ops/NAME/FILE.cpp"
//   #include "backends/cpu/foreach_target.h"
//   #include "backends/cpu/simd-inl.h"
//
// Vectors have from 1 to 16 lanes. Pointers need only their element's alignment.
#if defined(TILEWRIGHT_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_INL_H
#undef TILEWRIGHT_CPU_SIMD_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_INL_H
#endif

#include "backends/cpu/targets.h"

// Highway reads the list of targets as it is included.
#include <hwy/highway.h>

#include <cstddef>
#include <cstring>
#include <type_traits>

#include "core/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<hn::RebindToSigned<FloatTag>>;
constexpr FloatTag kFloats;
constexpr hn::RebindToSigned<FloatTag> kInts;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }
HWY_INLINE float max_of(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

namespace detail {

constexpr hn::Rebind<uint16_t, FloatTag> kHalves;
constexpr hn::Rebind<hwy::float16_t, FloatTag> kFp16s;
constexpr hn::Rebind<uint8_t, FloatTag> kBytes;
constexpr int32_t kMagnitudeMask = 0x7fffffff;
constexpr int32_t kInfinityBits = 0x7f800000;

HWY_INLINE Ints ints(int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE Ints magnitude_bits(Floats values) { return hn::And(hn::BitCast(kInts, values), ints(kMagnitudeMask)); }
HWY_INLINE auto is_nan(Floats values) { return hn::Gt(magnitude_bits(values), ints(kInfinityBits)); }

template <int kPosition>
HWY_INLINE Ints sign_at(Floats values) {
  return hn::And(hn::ShiftRight<31 - kPosition>(hn::BitCast(kInts, values)), ints(1 << kPosition));
}

// Drops the low bits, rounding to nearest even.
template <int kDropped>
HWY_INLINE Ints round_off(Ints bits) {
  const Ints odd = hn::And(hn::ShiftRight<kDropped>(bits), ints(1));
  return hn::ShiftRight<kDropped>(hn::Add(hn::Add(bits, odd), ints((1 << (kDropped - 1)) - 1)));
}

// The code of |values| in a format with fewer exponent bits, at most `largest`.
template <int kMantissaBits, int kBias>
HWY_INLINE Ints encode_magnitude(Floats values, int32_t largest) {
  const Ints bits = hn::Min(magnitude_bits(values), ints(kInfinityBits));
  const Ints normal = round_off<23 - kMantissaBits>(hn::Sub(bits, ints((127 - kBias) << 23)));
  // Adding a float whose last place is the format's smallest step makes the hardware do the rounding.
  const Ints step = ints((127 + 24 - kBias - kMantissaBits) << 23);
  const Floats shifted = hn::Add(hn::BitCast(kFloats, bits), hn::BitCast(kFloats, step));
  const Ints subnormal = hn::Sub(hn::BitCast(kInts, shifted), step);
  return hn::IfThenElse(hn::Lt(bits, ints((128 - kBias) << 23)), subnormal, hn::Min(normal, ints(largest)));
}

// Highway's generic fp16 conversions truncate, and know neither infinity nor NaN.
constexpr bool kHasFp16 = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

template <class Halves>
HWY_INLINE Floats decode_fp16(Halves halves) {
  if constexpr (kHasFp16) {
    return hn::PromoteTo(kFloats, hn::BitCast(kFp16s, halves));
  } else {
    const Ints code = hn::PromoteTo(kInts, halves);
    const Ints magnitude = hn::And(code, ints(0x7fff));
    const Ints rebias = hn::IfThenElse(hn::Gt(magnitude, ints(0x7bff)), ints(224 << 23), ints(112 << 23));
    const Ints normal = hn::Add(hn::ShiftLeft<13>(magnitude), rebias);
    const Ints subnormal = hn::BitCast(kInts, hn::Mul(hn::ConvertTo(kFloats, magnitude), splat(0x1p-24f)));
    const Ints sign = hn::ShiftLeft<16>(hn::Xor(code, magnitude));
    return hn::BitCast(kFloats, hn::Or(sign, hn::IfThenElse(hn::Lt(magnitude, ints(0x400)), subnormal, normal)));
  }
}

template <DType kType>
HWY_INLINE auto encode(Floats values) {
  if constexpr (kType == DType::bf16) {
    // Rounding could carry a NaN into infinity or zero. The shift keeps the sign, so a signed narrowing is exact.
    const Floats safe = hn::IfThenElse(hn::Eq(values, values), values, hn::BitCast(kFloats, ints(0x7fc00000)));
    const hn::Rebind<int16_t, FloatTag> signed_halves;
    return hn::BitCast(kHalves, hn::DemoteTo(signed_halves, round_off<16>(hn::BitCast(kInts, safe))));
  } else if constexpr (kType == DType::fp16 && kHasFp16) {
    return hn::BitCast(kHalves, hn::DemoteTo(kFp16s, values));
  } else if constexpr (kType == DType::fp16) {
    const Ints code = hn::Or(encode_magnitude<10, 15>(values, 0x7c00), sign_at<15>(values));
    return hn::DemoteTo(kHalves, hn::IfThenElse(is_nan(values), ints(0x7e00), code));
  } else if constexpr (kType == DType::e4m3fn) {
    const Ints code = hn::Or(encode_magnitude<3, 7>(values, 0x7e), sign_at<7>(values));
    return hn::DemoteTo(kBytes, hn::IfThenElse(is_nan(values), ints(0x7f), code));
  } else {
    // This format's NaN is where negative zero would be.
    const Ints magnitude = encode_magnitude<3, 8>(values, 0x7f);
    const Ints code = hn::IfThenZeroElse(hn::Eq(magnitude, ints(0)), hn::Or(magnitude, sign_at<7>(values)));
    return hn::DemoteTo(kBytes, hn::IfThenElse(is_nan(values), ints(0x80), code));
  }
}

}  // namespace detail

// An FP8 code moved into the bits of an fp16 stands for its value divided by this.
template <DType kType>
constexpr float kFp8OverFp16 = kType == DType::e4m3fn ? 256 : 128;

// One FP8 code for each lane of `tag`, which are uint16_t, as the bits of fp16 values; see kFp8OverFp16.
template <DType kType, class Tag>
HWY_INLINE auto load_fp8_as_fp16(Tag tag, const void* from) {
  const auto codes = hn::LoadU(hn::Rebind<int8_t, Tag>(), static_cast<const int8_t*>(from));
  // Sign extension leaves the sign in the top two bits, of which the second belongs to the exponent.
  const auto moved = hn::ShiftLeft<7>(hn::BitCast(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(), codes)));
  const auto nan = kType == DType::e4m3fn ? hn::Eq(hn::Or(moved, hn::Set(tag, 0xc000)), hn::Set(tag, 0xff80))
                                          : hn::Eq(moved, hn::Set(tag, 0xc000));
  return hn::Or(hn::And(moved, hn::Set(tag, 0xbfff)), hn::VecFromMask(tag, nan));
}

// kLanes elements of any floating-point type, exactly.
template <DType kType>
HWY_INLINE Floats load(const void* from) {
  if constexpr (kType == DType::fp32) {
    return hn::LoadU(kFloats, static_cast<const float*>(from));
  } else if constexpr (is_fp8(kType)) {
    return hn::Mul(detail::decode_fp16(load_fp8_as_fp16<kType>(detail::kHalves, from)), splat(kFp8OverFp16<kType>));
  } else {
    const auto halves = hn::LoadU(detail::kHalves, static_cast<const uint16_t*>(from));
    if constexpr (kType == DType::fp16) return detail::decode_fp16(halves);
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kInts, halves)));
  }
}

// Rounds to nearest even. The 16-bit types overflow to infinity, and FP8 saturates.
template <DType kType>
HWY_INLINE void store(Floats values, void* to) {
  if constexpr (kType == DType::fp32) {
    hn::StoreU(values, kFloats, static_cast<float*>(to));
  } else if constexpr (is_fp8(kType)) {
    hn::StoreU(detail::encode<kType>(values), detail::kBytes, static_cast<uint8_t*>(to));
  } else {
    hn::StoreU(detail::encode<kType>(values), detail::kHalves, static_cast<uint16_t*>(to));
  }
}

HWY_INLINE Floats load(const float* from) { return load<DType::fp32>(from); }
HWY_INLINE void store(Floats values, float* to) { store<DType::fp32>(values, to); }

// These two touch only min(count, kLanes) elements. The other lanes load as zero.
template <DType kType>
HWY_INLINE Floats load_first(const void* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return load<kType>(from);
  std::byte padded[kLanes * size_of(kType)] = {};
  std::memcpy(padded, from, count * size_of(kType));
  return load<kType>(padded);
}

template <DType kType>
HWY_INLINE void store_first(Floats values, void* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return store<kType>(values, to);
  std::byte padded[kLanes * size_of(kType)];
  store<kType>(values, padded);
  std::memcpy(to, padded, count * size_of(kType));
}

// The values as they would read back from a store.
template <DType kType>
HWY_INLINE Floats rounded(Floats values) {
  std::byte stored[kLanes * size_of(kType)];
  store<kType>(values, stored);
  return load<kType>(stored);
}

// Calls action(tag), where tag() is the floating-point `type` as a constant. Mark a lambda with HWY_ATTR.
template <class Action>
HWY_INLINE void with_type(DType type, const Action& action) {
  switch (type) {
    case DType::bf16: return action(std::integral_constant<DType, DType::bf16>());
    case DType::fp16: return action(std::integral_constant<DType, DType::fp16>());
    case DType::e4m3fn: return action(std::integral_constant<DType, DType::e4m3fn>());
    case DType::e4m3fnuz: return action(std::integral_constant<DType, DType::e4m3fnuz>());
    default: return action(std::integral_constant<DType, DType::fp32>());
  }
}

// to[i] = from[i] * scale, for exactly `count` elements.
template <DType kFrom, DType kTo>
HWY_INLINE void convert(const void* from, int64_t count, void* to, float scale) {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  const Floats factor = splat(scale);
  for (; count >= kLanes; count -= kLanes, source += kLanes * size_of(kFrom), target += kLanes * size_of(kTo)) {
    store<kTo>(hn::Mul(load<kFrom>(source), factor), target);
  }
  if (count > 0) store_first<kTo>(hn::Mul(load_first<kFrom>(source, count), factor), target, count);
}

inline void upcast(DType type, const void* from, int64_t count, float* to, float scale = 1) {
  with_type(type, [&](auto tag) HWY_ATTR { convert<tag(), DType::fp32>(from, count, to, scale); });
}

inline void narrow(const float* from, int64_t count, DType type, void* to, float scale = 1) {
  with_type(type, [&](auto tag) HWY_ATTR { convert<DType::fp32, tag()>(from, count, to, scale); });
}

// As exp, for x up to 89. What the steps make of a very low x is cleared at the end.
HWY_INLINE Floats exp_below_overflow(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer n; with the 127 beside it, the low bits are the exponent field of 2^n.
  const Floats shifter = splat(0x1.8p23f + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504f), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  // ln 2 is in two parts, of which the first multiplies exactly.
  const Floats rest = hn::MulAdd(n, splat(2.12194440e-4f), hn::MulAdd(n, splat(-0.693359375f), x));
  // Taking the terms in pairs halves the chain of operations that wait for one another.
  const auto pair = [&](float even, float odd) HWY_ATTR { return hn::MulAdd(rest, splat(odd), splat(even)); };
  const Floats square = hn::Mul(rest, rest);
  const Floats tail = hn::MulAdd(pair(1.0f / 720, 1.0f / 5040), square, pair(1.0f / 24, 1.0f / 120));
  const Floats series = hn::MulAdd(hn::MulAdd(tail, square, pair(0.5f, 1.0f / 6)), square, hn::Add(rest, splat(1)));
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

// Within 3e-7 of e^x, relatively. It is exactly 1 at 0, zero below -87 and infinite above 88.4; NaN stays NaN.
HWY_INLINE Floats exp(Floats x) { return exp_below_overflow(hn::IfThenElse(hn::Gt(x, splat(89)), splat(89), x)); }

// Within 2e-6 of tanh(x), relatively.
HWY_INLINE Floats tanh(Floats x) {
  const Floats decay = exp_below_overflow(hn::Mul(hn::Abs(x), splat(-2)));
  const Floats large = hn::CopySign(hn::Div(hn::Sub(splat(1), decay), hn::Add(splat(1), decay)), x);
  // Near zero, 1 - decay cancels.
  const Floats square = hn::Mul(x, x);
  const Floats series = hn::MulAdd(hn::MulAdd(square, splat(2.0f / 15), splat(-1.0f / 3)), square, splat(1));
  return hn::IfThenElse(hn::Lt(square, splat(0.01f)), hn::Mul(series, x), large);
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
