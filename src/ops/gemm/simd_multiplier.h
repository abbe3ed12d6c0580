#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/gemm/simd_product.h"
#include "ops/kernel.h"

namespace tilewright::gemm::simd {

// Multiplies on the cpu device's threads. Every op that is made of GEMMs uses it, and takes its parameters.
class Multiplier {
 public:
  static std::vector<ParameterSpec> parameters();
  static Params default_params(int64_t m, int64_t n, DType dtype, const DeviceInfo& device);
  static std::optional<std::string> why_unfit(const Params& params, DType dtype, const DeviceInfo& device);

  // A ragged product of several tiles, in the form that `m` rows take. Every process repeats its self-checks, and tile
  // sizes are only loop bounds, so it uses the smallest.
  struct SmallRun {
    int64_t m, n, k;
    Params params;
  };
  static SmallRun small_run(Params params, int64_t m);

  // If `deterministic`, a row's bits depend on neither the other rows, nor the threads, nor `params`.
  Multiplier(const Params& params, bool deterministic, const DeviceInfo& device);

  size_t workspace_bytes(int64_t most_m, int64_t k) const;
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
