#pragma once

#include <cstdint>

#include "ops/gemm/simd/args.h"
#include "ops/gemm/simd/config.h"

namespace tilewright::gemm::simd {

// Runs GEMMs on the cpu device's threads.
class CpuGemm {
 public:
  // If `deterministic`, a row's bits depend on neither the other rows, nor the threads, nor `config`.
  CpuGemm(const SimdConfig& config, bool deterministic, const DeviceInfo& device);

  size_t workspace_bytes(int64_t max_m, int64_t k) const;
  void run(const Args& args, void* workspace) const;

 private:
  int64_t slab_rows(int64_t m, int64_t k) const;
  int64_t stream_columns(const Args& slab) const;
  void run_slab(const Args& slab, void* workspace) const;

  Tiling tiling_;
  int64_t stream_rows_, stream_bytes_;
  int threads_;
};

}  // namespace tilewright::gemm::simd
