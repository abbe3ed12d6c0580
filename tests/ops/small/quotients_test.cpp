// `quantize` gives the bits of a true division, though the GPU's kernels multiply by a reciprocal.

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "ops/small/quantize/operands.h"
#include "tests/ops/on_device.h"

namespace tilewright::test {
namespace {

constexpr int kColumns = 2048;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

uint8_t code_of(DType type, double value) {
  uint8_t code = 0;
  store_value(type, &code, value);
  return code;
}

// Those at the bounds of the reciprocal's path, those beyond, and then seeded ones.
std::vector<float> scales_to_try(std::mt19937& random) {
  std::vector<float> scales{1,         0x1.fffffep0F, 0x1p-60F,    0x1.fffffep59F, 0x1p60F, 0x1.8p-61F,
                            0x1.8p60F, 0x1p-126F,     0x1.8p-140F, 0x1p127F,       -3,      kInfinity,
                            0,         kNan};
  for (int i = 0; i < 40; ++i) {
    const float fraction = std::bit_cast<float>(static_cast<uint32_t>(0x3f800000U | random() >> 9));
    scales.push_back(std::ldexp(fraction, static_cast<int>(random() % 140) - 70));
  }
  return scales;
}

// The five floats around each tie of two codes, in both signs, then special values, and then any bits.
std::vector<float> values_to_try(DType type, float scale, std::mt19937& random) {
  std::vector<float> values;
  const auto add = [&](float value) { values.insert(values.end(), {value, -value}); };
  for (uint8_t code = 0, next = 1; load_value(type, &code) < fp8_maximum(type); ++code, ++next) {
    const auto tie = static_cast<float>((load_value(type, &code) + load_value(type, &next)) / 2 * scale);
    for (uint32_t step = 0; step < 5; ++step) add(std::bit_cast<float>(std::bit_cast<uint32_t>(tie) + step - 2));
  }
  for (const float value : {0.0F, 0x1p-149F, 0x1p-126F, 0x1.fffffep127F, kInfinity, kNan}) add(value);
  for (const float beyond : {239.5F, 240.0F, 248.0F, 447.5F, 448.0F, 464.0F, 512.0F}) add(beyond * scale);
  while (values.size() < kColumns) add(std::bit_cast<float>(static_cast<uint32_t>(random())));
  return values;
}

using Quotients = OnDevice;
// sm_80 rounds in software, and each of the other two has an instruction for its own format.
INSTANTIATE_TEST_SUITE_P(On, Quotients, testing::Values("cpu", "emu:sm_80", "emu:sm_89", "emu:gfx942"),
                         OnDevice::name_of_device);

TEST_P(Quotients, HaveTheBitsOfATrueDivision) {
  for (const std::string out : {"e4m3fn", "e4m3fnuz"}) {
    const Plan plan =
        plan_for("quantize:m=1,granularity=static,dtype=fp32,k=" + std::to_string(kColumns) + ",out_dtype=" + out);
    TestCase inputs = inputs_of(plan);
    const DType type = inputs[quantize::kCodes].dtype();
    std::mt19937 random(1);
    for (const float scale : scales_to_try(random)) {
      const std::vector<float> values = values_to_try(type, scale, random);
      inputs[quantize::kGivenScale].set(scale, 0);
      for (int i = 0; i < kColumns; ++i) inputs[quantize::kX].set(values[i], 0, i);
      const HostTensor codes = run_case(plan, inputs).outputs[quantize::kCodes];
      for (int i = 0; i < kColumns; ++i) {
        const float quotient = std::isfinite(values[i]) ? values[i] / scale : kNan;
        ASSERT_EQ(code_of(type, codes.get(0, i)), code_of(type, quotient))
            << out << ": " << std::hexfloat << values[i] << " / " << scale;
      }
    }
  }
}

}  // namespace
}  // namespace tilewright::test
