#include "adaptation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace tilewright::python {
namespace {

template <class T>
T* allocate(View& view, int64_t count) {
  view.own_memory = std::make_unique_for_overwrite<std::byte[]>(count * sizeof(T));
  view.data = view.own_memory.get();
  return static_cast<T*>(view.data);
}

template <class T>
void fill(View& view, T value, uint8_t type_code, int64_t count) {
  std::fill_n(allocate<T>(view, count), count, value);
  view.dtype = {type_code, 8 * sizeof(T), 1};
}

template <class From, class To, class Function>
void convert(View& view, uint8_t type_code, const Function& function) {
  const bool is_matrix = view.rank == 2;
  const int64_t rows = view.shape[0], columns = is_matrix ? view.shape[1] : 1;
  const int64_t row_stride = view.strides[0], column_stride = is_matrix ? view.strides[1] : 0;
  const auto* from = static_cast<const std::byte*>(view.data);
  To* to = allocate<To>(view, rows * columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      From value;  // which may be misaligned
      std::memcpy(&value, from + (row * row_stride + column * column_stride) * int64_t{sizeof value}, sizeof value);
      *to++ = function(value);
    }
  }
  view.dtype = {type_code, 8 * sizeof(To), 1};
  view.strides[0] = columns;
  view.strides[1] = 1;
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_fp16(uint16_t bits) {
  const int exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
  const int significand = exponent == 0 ? fraction : 0x400 + fraction;
  float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

}  // namespace

bool merge_leading_dims(View& view, int dims) {
  const bool is_empty = view.elements() == 0;
  int64_t rows = 1, stride = view.strides[dims - 1];
  for (int dim = dims - 1; dim >= 0; --dim) {
    if (view.shape[dim] > 1 && !is_empty) {
      if (rows == 1) stride = view.strides[dim];
      if (view.strides[dim] != stride * rows) return false;
    }
    rows *= view.shape[dim];
  }
  std::shift_left(view.shape.begin(), view.shape.begin() + view.rank, dims - 1);
  std::shift_left(view.strides.begin(), view.strides.begin() + view.rank, dims - 1);
  view.rank -= dims - 1;
  view.shape[0] = rows;
  view.strides[0] = stride;
  return true;
}

void add_page_dim(View& view) {
  ++view.rank;
  std::shift_right(view.shape.begin(), view.shape.begin() + view.rank, 1);
  std::shift_right(view.strides.begin(), view.strides.begin() + view.rank, 1);
  view.shape[0] = std::exchange(view.shape[1], 1);
  view.strides[0] = view.strides[1];
  view.strides[1] = view.rank > 2 ? view.shape[2] * view.strides[2] : 1;
}

void cast_on_host(View& view, const Argument& argument) {
  if (view.data == nullptr && view.elements() != 0) argument.refuse("has a null address");
  if (view.dtype.code == dlpack::kInt) {
    return convert<int64_t, int32_t>(view, dlpack::kInt, [&](int64_t value) {
      if (!std::in_range<int32_t>(value)) argument.refuse(fmt::format("holds {}, which is past int32", value));
      return static_cast<int32_t>(value);
    });
  }
  convert<uint16_t, float>(view, dlpack::kFloat, view.dtype.code == dlpack::kBfloat ? from_bf16 : from_fp16);
}

void check_number(nb::handle value, const Adaptation::Number& number, const Argument& argument) {
  const auto refuse = [&](std::string_view expected) {
    argument.refuse(fmt::format("is {}; expected {}", nb::repr(value).c_str(), expected));
  };
  if (number.dtype == TW_FP32) {
    double real = 0;
    if (!nb::try_cast(value, real) || !(std::abs(real) <= std::numeric_limits<float>::max())) refuse("a finite float");
    if (!number.for_each_row && static_cast<float>(real) <= 0) refuse("a positive scale");
    return;
  }
  int64_t integer = 0;
  if (PyIndex_Check(value.ptr()) == 0) argument.refuse_type("must be an integer or a tensor");
  if (!nb::try_cast(value, integer) || (number.dtype == TW_INT32 && !std::in_range<int32_t>(integer))) {
    refuse(fmt::format("an {}", name_of(number.dtype)));
  }
}

void fill_on_host(View& view, nb::handle value, const Adaptation::Number& number, int64_t rows) {
  switch (number.dtype) {
    case TW_FP32: fill(view, static_cast<float>(nb::cast<double>(value)), dlpack::kFloat, rows); break;
    case TW_INT32: fill(view, nb::cast<int32_t>(value), dlpack::kInt, rows); break;
    default: fill(view, nb::cast<int64_t>(value), dlpack::kInt, rows);
  }
  view.rank = number.rank;
  view.shape.fill(1);
  view.strides.fill(1);
  view.shape[0] = rows;
}

}  // namespace tilewright::python
