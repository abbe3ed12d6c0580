#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "plan/call.h"
#include "plan/signature.h"

namespace tilewright {

// Seeded numbers that are the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  int64_t below(int64_t limit) { return static_cast<int64_t>(bits() % static_cast<uint64_t>(limit)); }
  double uniform(double low, double high);
  // Close to a normal distribution with mean 0 and deviation 1.
  double normal();
  // The numbers below `count`, shuffled.
  std::vector<int64_t> permutation(int64_t count);

 private:
  uint64_t state_;
};

// Normal values for a large tensor. Drawing each of a model's weights would take seconds, and slices from random places
// in a pool are as unlike.
class NormalPool {
 public:
  static bool pays_for(int64_t elements) { return elements > 4 * kValues; }

  NormalPool(DType type, double deviation, Random& random);
  void draw(std::byte* to, int64_t elements, Random& random) const;

 private:
  static constexpr int64_t kValues = 1 << 20;
  static constexpr int64_t kSliceValues = 4096;

  int element_bytes_;
  std::vector<std::byte> values_;
};

// A tensor in host memory, with guards before and after it. Everything starts as NaN (or -1, in an integer type).
class HostTensor {
 public:
  HostTensor() = default;
  // Has no more alignment than `spec` promises.
  HostTensor(const OperandSpec& spec, const Sizes& sizes);

  bool present() const { return !storage_.empty(); }
  int rank() const { return layout_.rank; }
  int64_t extent(int dim) const { return layout_.shape[dim]; }
  int64_t elements() const { return layout_.elements(); }
  DType dtype() const { return layout_.dtype; }

  double get(int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) const {
    return load_value(dtype(), storage_.data() + offset_of(i0, i1, i2, i3));
  }
  int64_t integer(int64_t i0, int64_t i1 = 0) const { return static_cast<int64_t>(get(i0, i1)); }
  // All of the last dimension, at the given place in those before it.
  std::vector<double> row(int64_t i0 = 0, int64_t i1 = 0, int64_t i2 = 0) const;
  // Rounds `value` to the tensor's type.
  void set(double value, int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) {
    store_value(dtype(), storage_.data() + offset_of(i0, i1, i2, i3), value);
  }
  void fill(const std::function<double()>& next_value);
  void fill_normal(Random& random, double deviation);
  // The last dimension, which must be dense, at the given place in those before it.
  void fill_row(const NormalPool& pool, Random& random, int64_t i0, int64_t i1, int64_t i2) {
    pool.draw(storage_.data() + offset_of(i0, i1, i2, 0), extent(rank() - 1), random);
  }

  // Guards included.
  std::vector<std::byte>& storage() { return storage_; }
  const std::vector<std::byte>& storage() const { return storage_; }
  // The tensor within a copy of storage() that starts at `copy`.
  Tensor view_in(std::byte* copy) const;
  // Whether `other`, a later copy of this tensor, is the same outside its elements.
  bool same_outside_elements(const HostTensor& other) const;

 private:
  int64_t offset_of(int64_t i0, int64_t i1, int64_t i2, int64_t i3) const {
    const auto& strides = layout_.strides;
    return first_byte_ + (i0 * strides[0] + i1 * strides[1] + i2 * strides[2] + i3 * strides[3]) * size_of(dtype());
  }

  Tensor layout_;
  int64_t first_byte_ = 0;
  std::vector<std::byte> storage_;
};

// The operands and scalars of one call, on the host.
struct TestCase {
  TestCase(const Signature& signature, const Sizes& sizes);

  HostTensor& operator[](int operand) { return operands[operand]; }
  const HostTensor& operator[](int operand) const { return operands[operand]; }

  std::vector<HostTensor> operands;
  std::array<float, kMaxScalars> scalars{};
};

}  // namespace tilewright
