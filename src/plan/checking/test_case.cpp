#include "plan/checking/test_case.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "support/arithmetic.h"

namespace tilewright {
namespace {

constexpr int64_t kGuardBytes = 256;
constexpr int kFullAlignment = 16;

std::byte nan_byte(DType type) { return type == DType::e4m3fnuz ? std::byte{0x80} : std::byte{0xff}; }

int dense_dim_of(const Tensor& tensor) {
  int dim = tensor.rank - 1;
  while (dim > 0 && tensor.strides[dim] != 1) --dim;
  return dim;
}

// Calls `visit(first element, length)` for each run of adjacent elements.
template <class Visit>
void for_each_run(const Tensor& tensor, const Visit& visit) {
  if (tensor.elements() == 0) return;
  const int dense = dense_dim_of(tensor);
  const auto count = [&](int dim) { return dim < tensor.rank && dim != dense ? tensor.shape[dim] : 1; };
  for (int64_t i0 = 0; i0 < count(0); ++i0) {
    for (int64_t i1 = 0; i1 < count(1); ++i1) {
      for (int64_t i2 = 0; i2 < count(2); ++i2) {
        for (int64_t i3 = 0; i3 < count(3); ++i3) visit(tensor.address(i0, i1, i2, i3), tensor.shape[dense]);
      }
    }
  }
}

}  // namespace

uint64_t Random::bits() {
  // SplitMix64.
  uint64_t z = state_ += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

double Random::uniform(double low, double high) { return low + (high - low) * 0x1p-53 * (bits() >> 11); }

double Random::normal() {
  // The sum of four uniform 16-bit numbers, centred and scaled.
  const uint64_t word = bits();
  const int64_t sum = (word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48);
  constexpr double kSqrt3 = 1.7320508075688772;
  return (sum - 2 * 0xffff + 0.5) * (kSqrt3 / 0x10000);
}

std::vector<int64_t> Random::permutation(int64_t count) {
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = below(i + 1);
    numbers[i] = numbers[place];
    numbers[place] = i;
  }
  return numbers;
}

NormalPool::NormalPool(DType type, double deviation, Random& random)
    : element_bytes_(size_of(type)), values_((kValues + kSliceValues) * element_bytes_) {
  for (size_t at = 0; at < values_.size(); at += element_bytes_) {
    store_value(type, &values_[at], deviation * random.normal());
  }
}

void NormalPool::draw(std::byte* to, int64_t elements, Random& random) const {
  for (int64_t done = 0; done < elements; done += kSliceValues) {
    std::memcpy(to + done * element_bytes_, &values_[random.below(kValues) * element_bytes_],
                std::min(kSliceValues, elements - done) * element_bytes_);
  }
}

HostTensor::HostTensor(const OperandSpec& spec, const Sizes& sizes) {
  layout_.dtype = spec.dtype;
  layout_.rank = static_cast<int>(spec.dims.size());
  for (int dim = 0; dim < layout_.rank; ++dim) layout_.shape[dim] = spec.dims[dim].extent(sizes);

  // Below full alignment, the base and the rows get exactly what was promised, so that a wider access shows.
  const int element = size_of(spec.dtype);
  const int alignment = std::max(spec.alignment, element);
  const bool loose = spec.alignment != 0 && alignment < kFullAlignment;
  const int dense = spec.dense_dim >= 0 ? spec.dense_dim : layout_.rank - 1;
  int64_t row_bytes = round_up(std::max<int64_t>(layout_.shape[dense], 1) * element, alignment);
  if (loose && row_bytes % (2 * alignment) == 0) row_bytes += alignment;

  layout_.strides[dense] = 1;
  int64_t bytes = row_bytes;
  for (int dim = layout_.rank - 1; dim >= 0; --dim) {
    if (dim == dense) continue;
    layout_.strides[dim] = bytes / element;
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(layout_.shape[dim], 1), &bytes)) throw std::bad_alloc();
  }
  first_byte_ = kGuardBytes + (loose ? alignment : 0);
  try {
    storage_.assign(first_byte_ + layout_.extent_bytes() + kGuardBytes, nan_byte(spec.dtype));
  } catch (const std::exception&) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes for {}, {}", bytes, spec.name, layout_.describe());
  }
}

std::vector<double> HostTensor::row(int64_t i0, int64_t i1, int64_t i2) const {
  const int last = layout_.rank - 1;
  const std::byte* first = storage_.data() + offset_of(i0, i1, i2, 0);
  const int64_t step = layout_.strides[last] * size_of(dtype());
  std::vector<double> values(layout_.shape[last]);
  for (size_t i = 0; i < values.size(); ++i) values[i] = load_value(dtype(), first + i * step);
  return values;
}

void HostTensor::fill(const std::function<double()>& next_value) {
  const int element = size_of(dtype());
  for_each_run(view_in(storage_.data()), [&](std::byte* run, int64_t length) {
    for (int64_t i = 0; i < length; ++i) store_value(dtype(), run + i * element, next_value());
  });
}

void HostTensor::fill_normal(Random& random, double deviation) {
  if (!NormalPool::pays_for(elements())) return fill([&] { return deviation * random.normal(); });
  const NormalPool pool(dtype(), deviation, random);
  for_each_run(view_in(storage_.data()), [&](std::byte* run, int64_t length) { pool.draw(run, length, random); });
}

Tensor HostTensor::view_in(std::byte* copy) const {
  Tensor view = layout_;
  view.data = copy + first_byte_;
  return view;
}

bool HostTensor::same_outside_elements(const HostTensor& other) const {
  std::vector<std::byte> patched = other.storage_;
  for_each_run(view_in(patched.data()), [&](std::byte* run, int64_t length) {
    std::memcpy(run, &storage_[run - patched.data()], length * size_of(dtype()));
  });
  return std::memcmp(patched.data(), storage_.data(), storage_.size()) == 0;
}

TestCase::TestCase(const Signature& signature, const Sizes& sizes) {
  operands.reserve(signature.operands.size());
  for (const OperandSpec& spec : signature.operands) {
    operands.push_back(spec.present ? HostTensor(spec, sizes) : HostTensor());
  }
}

}  // namespace tilewright
