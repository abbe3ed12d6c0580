#pragma once

#include <cstdint>

#include "core/config.h"
#include "core/device_info.h"
#include "ops/gemm/simd/operands.h"

namespace tilewright::gemm::simd {

// Multiplies on the cpu device's threads. Its parameters are those of ProductKernel.
class Multiplier {
 public:
  // If `deterministic`, a row's bits depend on neither the other rows, nor the threads, nor `params`.
  Multiplier(const Params& params, bool deterministic, const DeviceInfo& device);

  size_t workspace_bytes(int64_t max_m, int64_t k) const;
  void multiply(const Product& product, void* workspace) const;

 private:
  int64_t slab_rows(int64_t m, int64_t k) const;
  int64_t stream_columns(const Product& slab) const;
  void multiply_slab(const Product& slab, void* workspace) const;

  Tiling tiling_;
  int64_t stream_rows_, stream_bytes_;
  int threads_;
};

}  // namespace tilewright::gemm::simd
