#include "ops/indexer/gpu/kernel.h"

#include <utility>

#include "ops/common/arrival_counters.h"
#include "ops/indexer/operands.h"
#include "support/arithmetic.h"
#include "templates/indexer/radix_cut.h"

namespace tilewright::indexer {
namespace {

constexpr int kRevision = 1;
// At 160k keys a round then has 400 rows, which fill a card.
constexpr int64_t kScoresBudgetBytes = 256 << 20;

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, Shape shape, const ScoreTile& tile, const Params& params,
              std::span<const Function> functions)
      : device_(device),
        shape_(std::move(shape)),
        tile_(tile),
        grid_(config_from<GridConfig>(params)),
        rounds_(shape_, kScoresBudgetBytes, params),
        units_(device.info().compute_units),
        score_(functions[0]),
        top_k_(functions.back()) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    if (shape_.writes_logits()) return 0;
    const Workspace sizes = workspace_for(bounds);
    return (sizes.scores + 2 * sizes.finalists) * sizeof(float) + arrival_counter_bytes(sizes.counters);
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    tw::indexer::Args args = shape_.args(call, sizes);
    if (args.sequences == 0 || args.tokens == 0) return;
    if (shape_.writes_logits()) {
      args.round = rounds_.round(args, 0, nullptr);
      return launch_scores(args, call.stream);
    }
    const Workspace workspace = workspace_for(sizes);
    auto* scores = static_cast<float*>(call.workspace);
    args.finalists.scores = scores + workspace.scores;
    args.finalists.positions = reinterpret_cast<int*>(args.finalists.scores + workspace.finalists);
    for (int row = 0; row < args.tokens; row += args.round.rows) {
      args.round = rounds_.round(args, row, scores);
      args.finalists.counters = arrival_counters(args.finalists.positions + workspace.finalists);
      if (args.max_keys > args.top) launch_scores(args, call.stream);
      launch_top_k(args, call.stream);
    }
  }

 private:
  // The entries of each part. The finalists have a list of scores and one of positions.
  struct Workspace {
    int64_t scores, finalists, counters;
  };

  Workspace workspace_for(const Sizes& sizes) const {
    const int64_t scores = rounds_.capacity(sizes[kTokens], shape_.max_keys(sizes));
    const int64_t blocks = grid_.max_top_k_blocks(scores, shape_.top, units_);
    return {scores, blocks * round_up(shape_.top, tw::kRunLength), blocks};
  }

  void launch_scores(tw::indexer::Args& args, Stream stream) const {
    args.row_tiles = tw::indexer::first_row_tile(args.sequences, args.round.rows, tile_.tokens);
    args.score_splits = grid_.score_splits(args.row_tiles, args.max_keys, tile_.keys, units_);
    device_.launch(score_, int64_t{args.row_tiles} * args.score_splits.count, &args, sizeof args, stream);
  }

  void launch_top_k(tw::indexer::Args& args, Stream stream) const {
    args.top_k_splits = grid_.top_k_splits(args.round.rows, args.max_keys, args.top, units_);
    args.finalists.pitch = static_cast<int>(round_up(int64_t{args.top_k_splits.count} * args.top, tw::kRunLength));
    device_.launch(top_k_, int64_t{args.round.rows} * args.top_k_splits.count, &args, sizeof args, stream);
  }

  Device& device_;
  Shape shape_;
  ScoreTile tile_;
  GridConfig grid_;
  Rounds rounds_;
  int units_;
  Function score_, top_k_;
};

std::vector<ParameterSpec> with_grid(std::vector<ParameterSpec> own) {
  own.insert(own.end(), parameters_of<GridConfig>().begin(), parameters_of<GridConfig>().end());
  return own;
}

}  // namespace

GpuKernel::GpuKernel(Tier tier, std::vector<ParameterSpec> own)
    : Kernel({kernel_name("indexer", tier), tier, kRevision, with_grid(std::move(own))}) {}

Params GpuKernel::default_params(const Problem& problem, const DeviceInfo& device) const {
  const Shape shape(problem, device.target);
  Params params = own_defaults(shape, device.target);
  params.merge(params_of(GridConfig::defaults(shape)));
  return params;
}

std::vector<KernelSource> GpuKernel::sources(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const {
  const Shape shape(problem, device.target);
  const ScoreTile block = tile(shape, params, device.target);
  Spec spec;
  spec.type("In", shape.dtype).type("Index", shape.index_dtype);
  spec.integer("kHeadDim", shape.head_dim).integer("kAlign", shape.align).integer("kPassHeads", block.pass_heads);
  spec.integer("kTileTokens", block.tokens).integer("kTileKeys", block.keys);
  spec.flag("kOnePass", shape.heads <= block.pass_heads).flag("kLogits", shape.writes_logits());
  if (shape.writes_logits()) return {score_source(spec, shape, params, device.target)};
  return {score_source(spec, shape, params, device.target),
          {.entry = "indexer_top_k",
           .header = "templates/indexer/top_k.h",
           .class_name = "indexer::TopKKernel",
           .threads = config_from<GridConfig>(params).top_k_threads,
           .shared_bytes = sizeof(tw::indexer::TopKShared)}};
}

SelfCheckCase GpuKernel::self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const {
  const ScoreTile block = tile(Shape(problem, device.target), params, device.target);
  // Both kernels split the longest row, and the first split uses every stage, and then one again.
  GridConfig grid = config_from<GridConfig>(params);
  grid.split_keys = block.keys * (block.stages + 1);
  const int keys = grid.split_keys + block.keys;
  grid.top_k_keys = keys / 3;
  Params check = params_of(grid);
  check.merge(params_of(SelfCheckConfig{.round_rows = block.tokens + 4}));
  check.merge(Params(params));
  return {self_check_problem(problem, device.target, block.pass_heads, block.tokens, keys), check};
}

std::unique_ptr<Launcher> GpuKernel::bind(const Problem& problem, const Params& params, Device& device,
                                          std::span<const Function> functions) const {
  const Target& target = device.info().target;
  const Shape shape(problem, target);
  return std::make_unique<GpuLauncher>(device, shape, tile(shape, params, target), params, functions);
}

}  // namespace tilewright::indexer
