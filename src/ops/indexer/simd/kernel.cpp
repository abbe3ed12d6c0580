#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

#include "backends/cpu/parallel.h"
#include "ops/indexer/kernels.h"
#include "ops/indexer/operands.h"
#include "ops/indexer/simd/config.h"
#include "templates/indexer/radix_cut.h"

namespace tilewright::indexer {
namespace simd {
namespace {

using tw::indexer::Args;
using tw::indexer::KeyRange;
using tw::indexer::RadixCut;

constexpr int64_t kScoresBudgetBytes = 32 << 20;

uint32_t rank_of(float score) { return tw::indexer::rank_of(std::bit_cast<uint32_t>(score)); }

RadixCut narrow(const RadixCut& cut, std::span<const float> scores) {
  std::array<int, tw::indexer::kBins> bins{};
  for (const float score : scores) {
    if (const uint32_t rank = rank_of(score); cut.holds(rank)) ++bins[cut.bin_of(rank)];
  }
  int bin = tw::indexer::kBins - 1, above = 0;
  while (above + bins[bin] < cut.wanted) above += bins[bin--];
  return cut.narrowed(bin, above, bins[bin]);
}

void select(std::span<const float> scores, int top, int* indices) {
  RadixCut cut{top, static_cast<int>(scores.size())};
  while (!cut.is_final()) cut = narrow(cut, scores);
  for (int key = 0; key < std::ssize(scores); ++key) {
    const uint32_t rank = rank_of(scores[key]);
    if (rank > cut.high || (rank >= cut.low && cut.wanted-- > 0)) *indices++ = key;
  }
}

int sequence_of(const Args& args, int row) {
  if (args.q_starts == nullptr) return 0;
  return static_cast<int>(std::upper_bound(args.q_starts, args.q_starts + args.sequences, row) - args.q_starts) - 1;
}

class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(Shape shape, const Params& params, int threads)
      : shape_(std::move(shape)),
        config_(config_from<SimdConfig>(params)),
        rounds_(shape_, kScoresBudgetBytes, params),
        threads_(threads) {
    cpu::Scratch counter;
    const Buffers counted(counter, shape_, config_.tile_keys);
    worker_bytes_ = static_cast<int64_t>(counter.bytes());
  }

  size_t workspace_bytes(const Sizes& bounds) const override {
    if (shape_.writes_logits()) return threads_ * worker_bytes_;
    return threads_ * worker_bytes_ + rounds_.capacity(bounds[kTokens], shape_.max_keys(bounds)) * sizeof(float);
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    Args args = shape_.args(call, sizes);
    if (args.sequences == 0) return;
    auto* buffers = static_cast<std::byte*>(call.workspace);
    if (shape_.writes_logits()) return write_logits(args, buffers);
    // The host can read the lengths, so the width of the table need not shorten the rounds.
    args.max_keys =
        std::min(args.max_keys, std::max(*std::max_element(args.kv_lens, args.kv_lens + args.sequences), 0));
    args.tokens = args.q_starts[args.sequences];
    for (int row = args.q_starts[0]; row < args.tokens; row += args.round.rows) {
      args.round = rounds_.round(args, row, reinterpret_cast<float*>(buffers + threads_ * worker_bytes_));
      if (args.max_keys > args.top) score_round(args, args.max_keys, buffers);
      cpu::for_rows(threads_, args.round.rows, int64_t{16} * std::max(args.max_keys, args.top),
                    [&](int64_t index) { list_row(args, row + static_cast<int>(index)); });
    }
  }

 private:
  void write_logits(Args& args, std::byte* buffers) const {
    args.round = {args.q_start(0), args.q_start(args.sequences) - args.q_start(0)};
    int longest = 0;
    for (int index = 0; index < args.round.rows; ++index) {
      const KeyRange range = args.range(args.round.first_row + index);
      longest = std::max(longest, range.end - range.first);
    }
    if (longest > 0) score_round(args, longest, buffers);
  }

  void score_round(const Args& args, int longest, std::byte* buffers) const {
    constexpr int kTasksPerThread = 4;
    const int64_t rows = args.round.rows;
    const int64_t count = std::min(ceil_div(longest, config_.split_keys), ceil_div(kTasksPerThread * threads_, rows));
    const tw::indexer::KeySplits splits{static_cast<int>(count), config_.split_keys};
    const int64_t work = rows * longest * shape_.heads * shape_.head_dim / cpu::kMultiplyAddsPerByte;
    cpu::parallel_tasks(threads_, rows * count, work, [&](int64_t task, int worker) {
      const int row = args.round.first_row + static_cast<int>(task % rows);
      const int sequence = sequence_of(args, row);
      const KeyRange range =
          shape_.writes_logits() ? args.range(row) : KeyRange{0, args.sequence(sequence).visible(row)};
      const int keys = range.end - range.first;
      const int64_t length = splits.length(keys, kKeyUnit), first = task / rows * length;
      if (keys <= args.top || first >= keys) return;
      const int key = range.first + static_cast<int>(first);
      const auto end = static_cast<int>(std::min<int64_t>(key + length, range.end));
      float* scores = shape_.writes_logits() ? args.logit(row, range, key) : args.round.scores_of(row) + key;
      cpu::Scratch scratch(buffers + worker * worker_bytes_);
      cpu::indexer_scores(shape_, args, {sequence, row, key, end, config_.tile_keys, scores},
                          Buffers(scratch, shape_, config_.tile_keys));
    });
  }

  static void list_row(const Args& args, int row) {
    const int keys = args.sequence(sequence_of(args, row)).visible(row);
    int* indices = args.indices.at<int>(row);
    if (keys > args.top) return select({args.round.scores_of(row), static_cast<size_t>(keys)}, args.top, indices);
    for (int i = 0; i < args.top; ++i) indices[i] = i < keys ? i : tw::kPaddingIndex;
  }

  Shape shape_;
  SimdConfig config_;
  Rounds rounds_;
  int threads_;
  int64_t worker_bytes_;
};

class SimdKernel final : public Kernel {
 public:
  SimdKernel() : Kernel({"indexer_simd", Tier::simd, 1, parameters_of<SimdConfig>()}) {}

  Params default_params(const Problem&, const DeviceInfo&) const override { return params_of(kDefaultConfig); }

  // Every process repeats its self-checks, and the parameters are only loop bounds, so this uses small ones.
  SelfCheckCase self_check_case(const Problem& problem, const Params&, const DeviceInfo& device) const override {
    constexpr SimdConfig kSmall{.tile_keys = kKeyUnit, .split_keys = 2 * kKeyUnit};
    Params params = params_of(kSmall);
    params.merge(params_of(SelfCheckConfig{.round_rows = 5}));
    return {self_check_problem(problem, device.target, kHeadUnit, 1, 2 * kSmall.split_keys), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function>) const override {
    return std::make_unique<SimdLauncher>(Shape(problem, device.info().target), params, device.info().compute_units);
  }
};

}  // namespace
}  // namespace simd

const Kernel& simd_kernel() {
  static const simd::SimdKernel kKernel;
  return kKernel;
}

}  // namespace tilewright::indexer
