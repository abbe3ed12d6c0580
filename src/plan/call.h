#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/device.h"
#include "core/tensor.h"
#include "templates/common/bad_index.h"

namespace tilewright {

constexpr int kMaxOperands = 20;
constexpr int kMaxScalars = 4;
constexpr int kMaxSizes = 6;
constexpr size_t kWorkspaceAlignment = 16;

// The arguments of one launch. Each op's operands.h names the positions.
struct Call {
  std::array<const Tensor*, kMaxOperands> operands{};  // null where the problem has no such operand
  std::array<float, kMaxScalars> scalars{};
  void* workspace = nullptr;  // its contents never matter
  size_t workspace_bytes = 0;
  Stream stream = nullptr;
  tw::BadIndexCounts* bad_indices = nullptr;  // of a BadIndexReport; with none, GPU kernels only keep within bounds

  const Tensor& operator[](int operand) const { return *operands[operand]; }

  // Null if the operand is absent.
  template <class T>
  T* data(int operand) const {
    return operands[operand] != nullptr ? operands[operand]->as<T>() : nullptr;
  }
};

// The sizes that vary from call to call, such as M. The first one selects the bucket, and with none of it there is no
// work to do.
using Sizes = std::array<int64_t, kMaxSizes>;

}  // namespace tilewright
