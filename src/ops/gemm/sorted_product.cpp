#include "ops/gemm/sorted_product.h"

#include <algorithm>

namespace tilewright::gemm {

std::vector<KernelSource> SortedProduct::sources(const GpuTiling& tiling, const Shape& shape, const Params& params,
                                                 const Target& target) {
  constexpr int kSortThreads = 256;
  return {tiling.source(shape, tw::kSortedGroups, params, target),
          {"sort_rows", "templates/gemm/sort_rows.h", "SortRows",
           Spec().integer("kTileRows", tiling.tile(params, target).rows), kSortThreads,
           tw::sort_rows_shared_bytes(kMostExperts)}};
}

SortedProduct::SortedProduct(Device& device, std::span<const Function> functions, GpuTiling::Tile tile,
                             int first_expert, int experts)
    : device_(device),
      multiply_(functions[0]),
      sort_(functions[1]),
      tile_(tile),
      first_expert_(first_expert),
      experts_(experts) {}

size_t SortedProduct::workspace_bytes(int64_t rows) const { return (rows + 2 * (experts_ + 1)) * sizeof(int); }

tw::SortedRows SortedProduct::sort(const Tensor& ids, void* workspace, Stream stream) const {
  int* starts = static_cast<int*>(workspace);
  int* tile_starts = starts + experts_ + 1;
  const tw::SortRowsArgs args{.expert_ids = ids.as<int>(),
                              .id_stride = ids.strides[0],
                              .sorted = {tile_starts + experts_ + 1, starts, tile_starts},
                              .rows = static_cast<int>(ids.elements()),
                              .ids_per_run = static_cast<int>(ids.shape[ids.rank - 1]),
                              .first_expert = first_expert_,
                              .experts = experts_};
  device_.launch(sort_, 1, &args, sizeof args, stream);
  return args.sorted;
}

void SortedProduct::multiply(tw::GemmArgs args, Stream stream) const {
  args.experts = experts_;
  // At worst, every expert that can have a row has a tile of one.
  args.row_tiles = static_cast<int>((args.m + int64_t{std::min(experts_, args.m)} * (tile_.rows - 1)) / tile_.rows);
  device_.launch(multiply_, tile_.blocks(args), &args, sizeof args, stream);
}

}  // namespace tilewright::gemm
