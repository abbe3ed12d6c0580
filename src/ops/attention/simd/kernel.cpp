#include "ops/attention/simd/kernel.h"

#include <algorithm>

#include "backends/cpu/parallel.h"
#include "ops/attention/simd/schedule.h"

namespace tilewright::attention {
namespace simd {
namespace {

class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(Shape shape, const SimdConfig& config, const DeviceInfo& device)
      : shape_(std::move(shape)),
        config_(config),
        threads_(device.compute_units),
        // It flushes subnormals, so deterministic bits would depend on the processor.
        bf16_pairs_(device.target.has(Feature::bf16_dot) && shape_.kv_dtype == DType::bf16 && !shape_.deterministic) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    return Workspace(nullptr, shape_, config_, threads_, bounds).bytes();
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    const Workspace workspace(call.workspace, shape_, config_, threads_, sizes);
    const Job job = job_of(call, shape_.quantizes() ? workspace.unquantized() : call[kOut]);
    const Schedule schedule(job, sizes, config_, threads_, workspace.block_ends());
    const int64_t splits = schedule.splits();
    cpu::parallel_tasks(threads_, schedule.blocks() * splits, schedule.work(), [&](int64_t task, int worker) {
      const BlockBuffers buffers = workspace.buffers(worker);
      Block block = schedule.block(task / splits);
      block.listed = read_list(block, buffers.list);
      const Partials partials = workspace.partials(splits == 1 ? worker : task);
      const Attend attend = schedule.takes_panels(block.head_rows) ? attend_by_panels() : attend_by_rows();
      attend(block, keys_of(block, task % splits, splits), buffers, partials);
      if (splits == 1) write_block(block, partials);
    });
    if (splits > 1) merge_splits(schedule, workspace, splits);
    if (shape_.quantizes() && sizes[kSequences] != 0) quantize(job, sizes);
  }

 private:
  Job job_of(const Call& call, const Tensor& out) const {
    const float* v_scale = call.data<float>(shape_.v_in_k ? kKScale : kVScale);
    return {.shape = shape_,
            .call = call,
            .k = shape_.as_pages(call[kK]),
            .v = shape_.as_pages(call[shape_.v_in_k ? kK : kV]),
            .out = out,
            .mask = shape_.mask(),
            .token_mask = token_mask_of(call),
            .softmax_scale = shape_.softmax_scale(call),
            .softcap = shape_.softcap,
            .alibi = call.data<float>(kAlibi),
            .k_scale = call.data<float>(kKScale),
            .alibi_stride = alibi_stride_of(call),
            .v_scale = v_scale == nullptr ? 1 : *v_scale,
            .tile_keys = config_.tile_keys,
            .bf16_pairs = bf16_pairs_};
  }

  static KeyRange keys_of(const Block& block, int64_t split, int64_t splits) {
    const KeyRange all = block.visible(0, block.rows - 1);
    if (all.empty()) return {0, 0};
    const auto boundary = [&](int64_t i) { return all.first + static_cast<int>((all.end - all.first) * i / splits); };
    return {boundary(split), boundary(split + 1)};
  }

  void merge_splits(const Schedule& schedule, const Workspace& workspace, int64_t splits) const {
    const int64_t rows = std::min<int64_t>(config_.tile_rows, shape_.longest_query() * shape_.heads);
    const int64_t work = schedule.blocks() * splits * rows * shape_.v_dim * static_cast<int64_t>(sizeof(float));
    cpu::parallel_tasks(threads_, schedule.blocks(), work, [&](int64_t index, int) {
      const Block block = schedule.block(index);
      const Partials merged = workspace.partials(index * splits);
      for (int64_t i = 1; i < splits; ++i) merge_partials(block, workspace.partials(index * splits + i), merged);
      write_block(block, merged);
    });
  }

  void quantize(const Job& job, const Sizes& sizes) const {
    const int64_t first = read_sequence(job, sizes, 0).first_token;
    const Sequence last = read_sequence(job, sizes, sizes[kSequences] - 1);
    cpu::for_rows(threads_, last.first_token + last.q_len - first, int64_t{6} * shape_.heads * shape_.v_dim,
                  [&](int64_t row) { quantize_token(job, first + row); });
  }

  Shape shape_;
  SimdConfig config_;
  int threads_;
  bool bf16_pairs_;
};

class SimdKernel final : public Kernel {
 public:
  SimdKernel()
      : Kernel(
            {.name = "attention_simd", .tier = Tier::simd, .revision = 3, .parameters = parameters_of<SimdConfig>()}) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    return params_of(SimdConfig::defaults(Shape(problem, device.target), device.target));
  }

  // Every process repeats its self-checks, and tile sizes are only loop bounds, so this uses the smallest.
  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const SimdConfig smallest{kRowUnit, kKeyUnit, config_from<SimdConfig>(params).panel_rows, 64};
    return {self_check_problem(problem, device.target, kRowUnit, 2 * smallest.split_keys), params_of(smallest)};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function>) const override {
    return std::make_unique<SimdLauncher>(Shape(problem, device.info().target), config_from<SimdConfig>(params),
                                          device.info());
  }
};

}  // namespace
}  // namespace simd

const Kernel& simd_kernel() {
  static const simd::SimdKernel kKernel;
  return kKernel;
}

}  // namespace tilewright::attention
