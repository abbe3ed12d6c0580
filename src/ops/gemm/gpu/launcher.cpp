#include "ops/gemm/gpu/launcher.h"

#include <algorithm>
#include <utility>

namespace tilewright::gemm {
namespace {

Function take_first(std::span<const Function>& functions) {
  const Function first = functions.front();
  functions = functions.subspan(1);
  return first;
}

}  // namespace

std::vector<KernelSource> Product::sources(const GpuTiling& tiling, const Workload& workload, const Params& params,
                                           const Target& target) {
  std::vector<KernelSource> sources{tiling.source(workload, params, target)};
  if (workload.grouping == tw::kSortedGroups) {
    sources.push_back({"sort_rows", "templates/gemm/sort_rows.h", "SortRows", Spec(), tw::kSortThreads,
                       tw::sort_rows_shared_bytes(kMaxExperts)});
  }
  if (SplitRule::blocks_per_unit(workload.shape, params) > 0) {
    sources.push_back({"add_splits", "templates/gemm/split_k.h", "AddSplits",
                       Spec().type("Out", workload.shape.out_dtype).integer("kGrouping", workload.grouping),
                       tw::kAddSplitsThreads});
  }
  return sources;
}

Product::Product(const GpuTiling& tiling, const Workload& workload, const Params& params, Device& device,
                 std::span<const Function>& functions)
    : tiling_(tiling),
      device_(device),
      workload_(workload),
      tile_(tiling.tile(params, device.info().target)),
      launch_main_(tiling.bind(workload, params, device, take_first(functions))),
      splits_(workload.shape, tile_, SplitRule::blocks_per_unit(workload.shape, params), device.info().compute_units),
      chiplets_(chiplets_of(device.info())) {
  if (workload.grouping == tw::kSortedGroups) sort_ = take_first(functions);
  if (SplitRule::blocks_per_unit(workload.shape, params) > 0) add_splits_ = take_first(functions);
}

size_t Product::workspace_bytes(int64_t rows) const {
  return workspace_bytes(rows, workload_.shape.n, workload_.shape.k, workload_.products);
}

size_t Product::workspace_bytes(int64_t rows, int64_t n, int64_t k, int products) const {
  return sorted_bytes(rows) +
         splits_.workspace_bytes(resized(rows, n, k, tiling_.takes_second_product() ? products : 1));
}

void Product::sort(const Tensor& ids, int first_expert, int all_experts, void* workspace, const Call& call) const {
  const tw::SortRowsArgs args{.expert_ids = ids.as<int>(),
                              .id_stride = ids.strides[0],
                              .sorted = sorted_rows(ids.elements(), workspace),
                              .rows = static_cast<int>(ids.elements()),
                              .ids_per_run = static_cast<int>(ids.shape[ids.rank - 1]),
                              .first_expert = first_expert,
                              .experts = workload_.experts,
                              .tile_rows = tile_.rows,
                              .row_tiles = static_cast<int>(row_tiles(ids.elements())),
                              .all_experts = all_experts,
                              .bad_indices = call.bad_indices};
  device_.launch(sort_, 1, &args, sizeof args, call.stream);
}

void Product::multiply(tw::GemmArgs args, void* workspace, Stream stream) const {
  if (args.products() == 2 && !tiling_.takes_second_product()) {
    const tw::SecondProduct second = std::exchange(args.second, {});
    launch(args, workspace, stream);
    args.b = second.b;
    args.b_scales = second.b_scales;
    args.out = second.out;
  }
  launch(args, workspace, stream);
}

void Product::launch(tw::GemmArgs args, void* workspace, Stream stream) const {
  const Workload workload = resized(args.m, args.n, args.k, args.products());
  if (workload.grouping == tw::kSortedGroups) args.sorted = sorted_rows(args.m, workspace);
  args.experts = workload.experts;
  args.row_tiles = static_cast<int>(workload.row_tiles(tile_.rows));
  args.column_tiles = static_cast<int>(ceil_div(args.n, tile_.columns));
  args.chiplets = chiplets_;
  const SplitRule::Cut cut = splits_.cut(workload);
  args.splits = {cut.count, cut.length};
  if (cut.count == 1) return launch_main_(args, stream);

  args.splits.second_offset = static_cast<int>(SplitRule::row_bytes(args.n));
  const int64_t pitch = workload.products * SplitRule::row_bytes(args.n);
  args.splits.partials = {static_cast<char*>(workspace) + sorted_bytes(args.m), workload.all_rows() * pitch, pitch};
  launch_main_(args, stream);
  device_.launch(add_splits_, workload.all_rows() * workload.products * tw::add_splits_blocks_per_row(args.n), &args,
                 sizeof args, stream);
}

Workload Product::resized(int64_t rows, int64_t n, int64_t k, int products) const {
  Workload workload = workload_;
  workload.rows = rows;
  workload.shape.n = n;
  workload.shape.k = k;
  workload.products = products;
  return workload;
}

int64_t Product::row_tiles(int64_t rows) const {
  Workload workload = workload_;
  workload.rows = rows;
  return workload.row_tiles(tile_.rows);
}

size_t Product::sorted_bytes(int64_t rows) const {
  if (workload_.grouping != tw::kSortedGroups) return 0;
  return row_tiles(rows) * sizeof(tw::RowTile) + round_up((rows + 1) * size_of(DType::int32), kWorkspaceAlignment);
}

tw::SortedRows Product::sorted_rows(int64_t rows, void* workspace) const {
  auto* tiles = static_cast<tw::RowTile*>(workspace);
  int* used_rows = reinterpret_cast<int*>(tiles + row_tiles(rows));
  return {tiles, used_rows + 1, used_rows};
}

}  // namespace tilewright::gemm
