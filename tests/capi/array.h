#pragma once

#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <numeric>
#include <tilewright/tilewright.hpp>
#include <vector>

#include "core/dtype.h"

namespace tilewright::api {

using Numbers = std::vector<double>;

// This thread's calls of operator new, which contract_test.cpp replaces.
inline thread_local int allocations = 0;

// A dense tensor in host memory. Its values repeat to fill it.
class Array {
 public:
  Array(tw_dtype dtype, std::initializer_list<int64_t> shape, const Numbers& values = {0})
      : type_(*parse_dtype(kNames.at(dtype))),
        bytes_(std::accumulate(shape.begin(), shape.end(), int64_t{size_of(type_)}, std::multiplies<>())),
        view_(bytes_.data(), dtype, shape) {
    for (size_t i = 0; i < size(); ++i) store_value(type_, &bytes_[i * size_of(type_)], values[i % values.size()]);
  }
  Array(const Array&) = delete;

  operator const tw_tensor*() const { return &view_; }
  std::byte* data() { return bytes_.data(); }

  Numbers values() const {
    Numbers all(size());
    for (size_t i = 0; i < size(); ++i) all[i] = load_value(type_, &bytes_[i * size_of(type_)]);
    return all;
  }

 private:
  static constexpr std::array kNames{"", "bf16", "fp16", "fp32", "e4m3fn", "e4m3fnuz", "int32", "int64", "uint8"};

  size_t size() const { return bytes_.size() / size_of(type_); }

  DType type_;
  std::vector<std::byte> bytes_;
  Tensor view_;
};

// Each value, `times` in a row.
inline Numbers each(const Numbers& values, int times) {
  Numbers all;
  for (const double value : values) all.insert(all.end(), times, value);
  return all;
}

inline auto near(const Numbers& expected, double tolerance = 1e-5) {
  return testing::Pointwise(testing::DoubleNear(tolerance), expected);
}

}  // namespace tilewright::api
