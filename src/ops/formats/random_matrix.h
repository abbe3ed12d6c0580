#pragma once

#include <vector>

#include "ops/formats/quantized_matrix.h"
#include "plan/checking/test_case.h"

namespace tilewright::formats {

// Seeded 4-bit weights of about `deviation`, chosen to expose mistakes: every element and zero point occurs, INT4's
// scales have both signs, and NVFP4's reach from the subnormal to the largest.
class RandomMatrix {
 public:
  RandomMatrix(const tw::Format& format, DType dtype, int64_t n, int64_t k, double deviation, Random& random);
  RandomMatrix(const RandomMatrix&) = delete;
  RandomMatrix& operator=(const RandomMatrix&) = delete;

  const QuantizedMatrix& view() const { return view_; }

 private:
  void draw_scales(int64_t row, double deviation, Random& random) const;

  std::vector<std::byte> values_, scales_, zeros_, row_scales_;
  QuantizedMatrix view_;
};

}  // namespace tilewright::formats
