// The rule of --quantization int4.
#include "ops/formats/round_to_int4.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "engine/weights/stored_shard.h"

namespace tilewright::test {
namespace {

using testing::Each;
using testing::ElementsAreArray;
using testing::IsNan;

std::vector<double> rounded(const std::vector<double>& row, DType dtype, int group = 32) {
  const int64_t k = std::ssize(row);
  std::vector<uint16_t> bits(k);
  for (int64_t i = 0; i < k; ++i) store_value(dtype, &bits[i], row[i]);
  const MatrixBuffer matrix({tw::Element::int4, tw::ScaleType::half, tw::Granularity::group, group}, 1, k, dtype);
  formats::round_to_int4(Tensor::dense(bits.data(), dtype, {1, k}), 0, matrix.view());
  std::vector<double> values(k);
  formats::dequantize_row(matrix.view(), 0, values);
  return values;
}

// Its scale is an fp16, and it rounds halves up.
double squared_error_of_q4_0(std::span<const double> group) {
  const double step = *std::ranges::max_element(group, {}, [](double x) { return std::abs(x); }) / -8;
  double sum = 0;
  for (const double x : group) {
    sum += std::pow(x - (std::min(15.0, std::floor(x / step + 8.5)) - 8) * round_to(DType::fp16, step), 2);
  }
  return sum;
}

TEST(RoundToInt4, TheFirstLargestWeightIsMinusEightStepsAndTiesGoToEven) {
  const std::vector<double> row{1, 4, -4, -3.75, 0.25, 0.75, -0.25, 1.25, 0.3125, -1.625, 0, 0, 0, 0, 0, 3.875};
  const std::vector<double> expected{1, 4, -3.5, -3.5, 0, 1, 0, 1, 0.5, -1.5, 0, 0, 0, 0, 0, 4};
  for (const DType dtype : {DType::bf16, DType::fp16}) EXPECT_THAT(rounded(row, dtype, 16), ElementsAreArray(expected));
}

TEST(RoundToInt4, NoGroupIsLessAccurateThanQ40) {
  std::mt19937 random;
  std::student_t_distribution<double> heavy_tailed(4);
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    std::vector<double> row(32 * 500);
    for (double& x : row) x = round_to(dtype, 0.02 * heavy_tailed(random));
    const std::vector<double> values = rounded(row, dtype);
    for (size_t first = 0; first < row.size(); first += 32) {
      double sum = 0;
      for (size_t i = first; i < first + 32; ++i) sum += std::pow(row[i] - values[i], 2);
      ASSERT_LE(sum, squared_error_of_q4_0(std::span(row).subspan(first, 32)) * (1 + 1e-12));
    }
  }
}

TEST(RoundToInt4, ZerosStayAndWhatIsNotFiniteSpoilsOnlyItsGroup) {
  for (const double bad : {std::nan(""), HUGE_VAL}) {
    std::vector<double> row(64);
    row[3] = bad;
    row[4] = 1;
    const std::vector<double> values = rounded(row, DType::fp16);
    EXPECT_THAT(std::vector(values.begin(), values.begin() + 32), Each(IsNan()));
    EXPECT_THAT(std::vector(values.begin() + 32, values.end()), Each(0));
  }
}

}  // namespace
}  // namespace tilewright::test
