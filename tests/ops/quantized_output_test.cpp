#include "ops/common/quantized_output.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "ops/small/quant_max.h"
#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"

namespace tilewright::test {
namespace {

constexpr int kBlock = 32;

// Quantises `row`, with its scales off by a factor, and compares that with `expected`.
Verdict quantized_against(DType fp8, std::vector<double> row, const std::vector<double>& expected, double factor = 1,
                          bool rounds_scales = false, bool pow2 = false) {
  std::vector<double> scales;
  for (size_t first = 0; first < row.size(); first += kBlock) {
    const std::span block = std::span(row).subspan(first, std::min<size_t>(kBlock, row.size() - first));
    const double largest = std::abs(std::ranges::max(block, {}, [](double x) { return std::abs(x); }));
    const double exact = largest / small::quant_max(fp8);
    scales.push_back(std::max(factor * (rounds_scales ? std::exp2(std::ceil(std::log2(exact))) : exact), 0x1p-126));
    for (double& value : block) value = round_to(fp8, value / scales.back());
  }
  RowComparison comparison("out", tolerance_of(DType::bf16));
  comparison.add(0, before_quantizing(fp8, kBlock, row, scales, expected, pow2), expected);
  return comparison.verdict();
}

TEST(QuantizedOutput, ForgivesRoundingAndNothingElse) {
  Random random(1);
  std::vector<double> expected(300), noisy(300), larger(300);
  for (size_t i = kBlock; i < expected.size(); ++i) {
    expected[i] = std::pow(random.normal(), 3);
    noisy[i] = expected[i] * (1 + 0.02 * random.normal());
    larger[i] = expected[i] * 1.02;
  }
  for (const DType fp8 : {DType::e4m3fn, DType::e4m3fnuz}) {
    const Verdict exact = quantized_against(fp8, expected, expected);
    EXPECT_TRUE(exact.ok()) << exact.failure;
    EXPECT_LT(exact.error, 1e-12);
    EXPECT_FALSE(quantized_against(fp8, noisy, expected).ok());
    EXPECT_FALSE(quantized_against(fp8, larger, expected).ok());
    EXPECT_FALSE(quantized_against(fp8, expected, expected, 2).ok());
  }
}

TEST(QuantizedOutput, Pow2WantsTheSmallestPowerOfTwoThatHoldsTheBlock) {
  Random random(2);
  std::vector<double> expected(300), larger(300);
  for (size_t i = kBlock; i < expected.size(); ++i) {
    expected[i] = std::pow(random.normal(), 3);
    larger[i] = expected[i] * 1.05;
  }
  for (const DType fp8 : {DType::e4m3fn, DType::e4m3fnuz}) {
    const Verdict exact = quantized_against(fp8, expected, expected, 1, true, true);
    EXPECT_TRUE(exact.ok()) << exact.failure;
    EXPECT_LT(exact.error, 1e-12);
    EXPECT_FALSE(quantized_against(fp8, larger, expected, 1, true, true).ok());
    EXPECT_FALSE(quantized_against(fp8, expected, expected, 1, false, true).ok());
    EXPECT_FALSE(quantized_against(fp8, expected, expected, 1, true, false).ok());
    for (const double factor : {0.5, 2.0}) {
      EXPECT_FALSE(quantized_against(fp8, expected, expected, factor, true, true).ok());
    }
  }
}

}  // namespace
}  // namespace tilewright::test
