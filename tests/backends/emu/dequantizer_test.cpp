// The dequantising step of 4-bit weights, against the formats' definitions in float64.

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>

#include "templates/formats/format.h"
#include "tests/backends/emu/test_kernel.h"

namespace tilewright::test {
namespace {

constexpr int kRows = 4, kPairs = 4;
constexpr int kInputs = 4;                   // two words of scales, the zero points, and the elements
constexpr int kRowOutputs = 3 * kPairs + 1;  // the unscaled pairs, the scaled ones, those scaled short, and the scale
constexpr int kCases = 256 * 16, kThreads = 64;

// `n` chooses the format, in the order of kFormats.
constexpr const char* kBody = R"(
  if (n == 0) all_ways<Element::int4, ScaleType::half, false>(args);
  if (n == 1) all_ways<Element::int4, ScaleType::half, true>(args);
  if (n == 2) all_ways<Element::e2m1, ScaleType::ue8m0, false>(args);
  if (n == 3) all_ways<Element::e2m1, ScaleType::e4m3fn, false>(args);
}
template <class T, Element E, ScaleType S, bool Zeros>
struct Of {
  using In = T;
  static constexpr Format kWeights{E, S, Granularity::group, 32, Zeros};
};
template <Element E, ScaleType S, bool Zeros>
static void all_ways(const Args& args) {
  const int index = block_index() * kBlockThreads + thread_index();
  one_way<Dequantizer<Of<fp16, E, S, Zeros>, 4>>(args.in + 4 * index, args.out + 156 * index);
  one_way<Dequantizer<Of<bf16, E, S, Zeros>, 4>>(args.in + 4 * index, args.out + 156 * index + 52);
  one_way<Dequantizer<Of<bf16, E, S, Zeros>, 4, false>>(args.in + 4 * index, args.out + 156 * index + 104);
}
template <class Step>
static void one_way(const int* in, int* out) {
  const auto step = Step::load(reinterpret_cast<const char*>(in), reinterpret_cast<const char*>(in + 2));
  for (int row = 0; row < 4; ++row, out += 13) {
    for (int j = 0; j < 4; ++j) {
      out[j] = step.unscaled(in[3], row, j);
      if constexpr (Step::kCanScale) out[4 + j] = step.scaled(in[3], row, j);
      if constexpr (Step::kCanScale) out[8 + j] = step.scaled_short(in[3], row, j);
    }
    out[12] = bits_of(step.scale(row));
  }
)";

using tw::Element, tw::ScaleType;
constexpr std::array<tw::Format, 4> kFormats{{{Element::int4, ScaleType::half},
                                              {.element = Element::int4, .scale_type = ScaleType::half, .zeros = true},
                                              {Element::e2m1, ScaleType::ue8m0},
                                              {Element::e2m1, ScaleType::e4m3fn}}};

struct Way {
  DType type;
  bool through_fp32;
};
constexpr std::array<Way, 3> kWays{{{DType::fp16, false}, {DType::bf16, false}, {DType::bf16, true}}};

// Every code meets every byte of scale and every zero point, in every place.
std::vector<int32_t> every_case() {
  std::vector<int32_t> in;
  for (uint32_t index = 0; index < kCases; ++index) {
    const uint32_t scales = index / 16 * 0x01010101U;
    for (const uint32_t word : {scales ^ 0xc3aa5500U, scales ^ 0x1977e134U, (scales ^ 0x0c090500U) & 0x0f0f0f0fU,
                                index % 16 * 0x11111111U ^ 0x5fa3c690U}) {
      in.push_back(static_cast<int32_t>(word));
    }
  }
  return in;
}

double scale_of(const tw::Format& format, DType type, const uint8_t* scales, int row) {
  if (format.scale_type == ScaleType::half) return load_value(type, scales + 2 * row);
  if (format.scale_type == ScaleType::e4m3fn) return load_value(DType::e4m3fn, scales + row);
  return scales[row] == 255 ? NAN : scales[row] == 0 ? 0 : std::ldexp(1.0, scales[row] - 127);
}

double element_of(const tw::Format& format, int code, int zero) {
  constexpr std::array<double, 8> kE2m1{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  if (format.element == Element::e2m1) return code < 8 ? kE2m1[code] : -kE2m1[code - 8];
  return code - (format.zeros ? zero : 8);
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

void expect_row(const tw::Format& format, Way way, const int32_t* in, const int32_t* out, int row) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(in);
  const double scale = scale_of(format, way.type, bytes, row);
  ASSERT_PRED2(same, std::bit_cast<float>(out[3 * kPairs]), scale);
  const bool is_int4 = format.element == Element::int4, is_mx = format.scale_type == ScaleType::ue8m0;
  const bool scales = way.through_fp32 ? !(std::abs(scale) > 0x1p103) : !is_mx || way.type == DType::bf16;
  for (int nibble = 0; nibble < 2 * kPairs; ++nibble) {
    const auto result = [&](int first) {
      return load_value(way.type, reinterpret_cast<const uint16_t*>(out + first + nibble % kPairs) + nibble / kPairs);
    };
    const double element = element_of(format, in[3] >> 4 * nibble & 0xf, bytes[8 + row]);
    ASSERT_EQ(result(0), element) << "nibble " << nibble;
    if (!scales) continue;
    uint16_t rounded = 0;
    store_value(way.type, &rounded, element * scale);
    const bool may_round = is_int4 || std::abs(element * scale) >= 0x1p128;
    ASSERT_PRED2(same, result(kPairs), may_round ? load_value(way.type, &rounded) : element * scale);
    const double shortfall = format.scale_type == ScaleType::e4m3fn && !way.through_fp32 ? 128 : 1;
    ASSERT_PRED2(same, result(2 * kPairs) * shortfall, result(kPairs));
  }
}

TEST(Dequantizer, IsExactForEveryCodeScaleAndZeroPoint) {
  TestKernel kernel(kBody, {.threads = kThreads, .header = "templates/formats/dequantizer.h"});
  kernel.in = every_case();
  kernel.out.resize(kCases * kWays.size() * kRows * kRowOutputs);
  for (size_t format = 0; format < kFormats.size(); ++format) {
    kernel.run(static_cast<int64_t>(format), kCases / kThreads);
    const int32_t* out = kernel.out.data();
    for (size_t index = 0; index < kCases; ++index) {
      for (size_t i = 0; i < kWays.size() * kRows; ++i, out += kRowOutputs) {
        expect_row(kFormats[format], kWays[i / kRows], &kernel.in[kInputs * index], out, static_cast<int>(i % kRows));
        ASSERT_FALSE(HasFailure()) << "format " << format << ", case " << index << ", way " << i / kRows;
      }
    }
  }
}

}  // namespace
}  // namespace tilewright::test
