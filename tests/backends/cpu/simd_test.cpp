#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/support/instruction_sets.h"

#define HWY_TARGET_INCLUDE "tests/backends/cpu/simd_test.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

float exp_of(float x) { return hn::GetLane(exp(splat(x))); }
float tanh_of(float x) { return hn::GetLane(tanh(splat(x))); }

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {
namespace {

HWY_EXPORT(upcast);
HWY_EXPORT(narrow);
HWY_EXPORT(exp_of);
HWY_EXPORT(tanh_of);

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr DType kNarrowTypes[] = {DType::bf16, DType::fp16, DType::e4m3fn, DType::e4m3fnuz};

bool same(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

std::vector<float> every_value(DType type) {
  std::vector<float> values(size_t{1} << (8 * size_of(type)));
  for (uint32_t code = 0; code < values.size(); ++code) values[code] = load_value(type, &code);
  return values;
}

TEST(Simd, UpcastsEveryCodeExactly) {
  test::for_each_instruction_set([] {
    for (const DType type : kNarrowTypes) {
      const std::vector<float> expected = every_value(type);
      std::vector<std::byte> codes(expected.size() * size_of(type));
      for (size_t code = 0; code < expected.size(); ++code)
        std::memcpy(&codes[code * size_of(type)], &code, size_of(type));
      std::vector<float> widened(expected.size());
      HWY_DYNAMIC_DISPATCH(upcast)(type, codes.data(), std::ssize(widened), widened.data(), 1);
      for (size_t code = 0; code < expected.size(); ++code) {
        ASSERT_TRUE(same(widened[code], expected[code])) << name_of(type) << " code " << code;
      }
    }
  });
}

TEST(Simd, RoundsLikeTheReferenceAtEveryTie) {
  for (const DType type : kNarrowTypes) {
    const std::vector<float> exact = every_value(type);
    std::vector<float> inputs{kInfinity, -kInfinity, 3.4e38f, 65519, 65520, 464, 465, -1e6f, -1e-30f, -0.0f};
    for (size_t code = 0; code + 1 < exact.size(); ++code) {
      const float tie = exact[code] / 2 + exact[code + 1] / 2;
      inputs.insert(inputs.end(), {exact[code], tie, std::nextafter(tie, kInfinity), std::nextafter(tie, -kInfinity)});
    }
    test::for_each_instruction_set([&] {
      std::vector<std::byte> codes(inputs.size() * size_of(type));
      HWY_DYNAMIC_DISPATCH(narrow)(inputs.data(), std::ssize(inputs), type, codes.data(), 1);
      for (size_t i = 0; i < inputs.size(); ++i) {
        ASSERT_TRUE(same(load_value(type, &codes[i * size_of(type)]), round_to(type, inputs[i])))
            << inputs[i] << " to " << name_of(type);
      }
    });
  }
}

TEST(Simd, ExpAndTanhMeetTheirStatedAccuracy) {
  test::for_each_instruction_set([] {
    for (int step = -8690; step < 8830; ++step) {
      const float x = static_cast<float>(step) / 100, small = x / 50;
      ASSERT_NEAR(HWY_DYNAMIC_DISPATCH(exp_of)(x) / std::exp(double{x}), 1, 3e-7) << x;
      for (const float y : {x, small}) {
        ASSERT_NEAR(HWY_DYNAMIC_DISPATCH(tanh_of)(y), std::tanh(double{y}), 2e-6 * std::abs(std::tanh(y))) << y;
      }
    }
  });
}

TEST(Simd, ExpKeepsSpecialValues) {
  test::for_each_instruction_set([] {
    EXPECT_EQ(HWY_DYNAMIC_DISPATCH(exp_of)(0), 1);
    EXPECT_EQ(HWY_DYNAMIC_DISPATCH(exp_of)(-kInfinity), 0);
    EXPECT_EQ(HWY_DYNAMIC_DISPATCH(exp_of)(1000), kInfinity);
    EXPECT_TRUE(std::isnan(HWY_DYNAMIC_DISPATCH(exp_of)(std::nanf(""))));
  });
}

}  // namespace
}  // namespace tilewright::cpu
#endif
