#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/gemm/gpu_tiling.h"

namespace tilewright::gemm {

constexpr int64_t kMostExperts = 4096;

// Products in which each row has an expert of its own. The rows are sorted on the device and gathered as they load.
class SortedProduct {
 public:
  static constexpr size_t kSources = 2;
  static std::vector<KernelSource> sources(const GpuTiling& tiling, const Shape& shape, const Params& params,
                                           const Target& target);

  // Rows take part if their id is from `first_expert` to `first_expert + experts`, exclusive.
  SortedProduct(Device& device, std::span<const Function> functions, GpuTiling::Tile tile, int first_expert,
                int experts);

  size_t workspace_bytes(int64_t rows) const;
  // `ids` is [rows], or a matrix whose entries count as the rows.
  tw::SortedRows sort(const Tensor& ids, void* workspace, Stream stream) const;
  // Fills in what `args` says of experts and tiles.
  void multiply(tw::GemmArgs args, Stream stream) const;

 private:
  Device& device_;
  Function multiply_, sort_;
  GpuTiling::Tile tile_;
  int first_expert_, experts_;
};

}  // namespace tilewright::gemm
