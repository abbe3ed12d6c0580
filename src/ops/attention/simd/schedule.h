#pragma once

#include <algorithm>

#include "backends/cpu/parallel.h"
#include "ops/attention/simd/block.h"
#include "ops/attention/simd/config.h"

// How the simd kernel partitions a launch's work and its workspace.
namespace tilewright::attention::simd {

// With fewer blocks than this for each thread, keys are split as well.
constexpr int kTasksPerThread = 4;

// How one launch is cut into blocks. A sequence's blocks are consecutive.
class Schedule {
 public:
  Schedule(const Job& job, const Sizes& sizes, const SimdConfig& config, int threads, int64_t* block_ends)
      : job_(job), sizes_(sizes), config_(config), block_ends_(block_ends), sequences_(sizes[kSequences]) {
    const Shape& shape = job.shape;
    const double bytes_per_pair = static_cast<double>(shape.head_dim + shape.v_dim) / cpu::kMultiplyAddsPerByte;
    int max_keys = 0;
    for (int64_t number = 0; number < sequences_; ++number) {
      const Sequence sequence = read_sequence(job, sizes, number);
      const auto keys = static_cast<int>(
          shape.chosen_of(shape.window != 0 ? std::min(shape.window, sequence.kv_len) : sequence.kv_len));
      max_keys = std::max(max_keys, keys);
      // Upcasting a key costs about as much as four rows do.
      work_ += bytes_per_pair * keys * lists_of(sequence) * shape.kv_heads * static_cast<double>(rows_of(sequence) + 4);
    }
    const int64_t wanted_tasks = threads == 1 ? 1 : kTasksPerThread * threads;
    const int64_t max_splits = shape.deterministic ? 1 : std::max(max_keys / config.split_keys, 1);
    // Where a key's heads lie together, one head alone would be short runs, which memory serves slowly.
    const auto is_apart = [](const Tensor* rows) { return rows != nullptr && rows->strides[1] != rows->shape[2]; };
    const bool new_heads_are_apart = is_apart(job.call.operands[kKNew]) || is_apart(job.call.operands[kVNew]);
    if (heads_are_adjacent(job.k) && heads_are_adjacent(job.v) && !new_heads_are_apart) {
      max_heads_ = sequences_ * shape.kv_heads * max_splits / wanted_tasks;
    }
    for (int64_t number = 0; number < sequences_; ++number) {
      const Sequence sequence = read_sequence(job, sizes, number);
      block_ends[number] = blocks_ += lists_of(sequence) * tiles_of(sequence) * head_runs(sequence);
    }
    // Blocks times splits stay below twice the wanted tasks, which is what the workspace has room for.
    if (blocks_ != 0) splits_ = std::min(max_splits, ceil_div(wanted_tasks, blocks_));
  }

  int64_t blocks() const { return blocks_; }
  int64_t splits() const { return splits_; }
  int64_t work() const { return static_cast<int64_t>(std::min(work_, 1e18)); }

  Block block(int64_t index) const {
    const int64_t number = std::upper_bound(block_ends_, block_ends_ + sequences_, index) - block_ends_;
    const Sequence sequence = read_sequence(job_, sizes_, number);
    // Backwards, since later rows see more keys, and the longest tasks should start first.
    const int64_t from_end = block_ends_[number] - 1 - index;
    const int64_t runs = head_runs(sequence), tile = from_end / runs;
    const int64_t earlier_rows = tile % tiles_of(sequence) * config_.tile_rows;
    const int64_t first_row = tile / tiles_of(sequence) * rows_of(sequence) + earlier_rows;
    const auto first_head = [&](int64_t run) { return static_cast<int>(job_.shape.kv_heads * run / runs); };
    const int kv_head = first_head(from_end % runs);
    return {job_,      sequence,
            kv_head,   first_head(from_end % runs + 1) - kv_head,
            first_row, static_cast<int>(std::min<int64_t>(config_.tile_rows, rows_of(sequence) - earlier_rows))};
  }

  bool takes_panels(int64_t head_rows) const { return !job_.shape.deterministic && head_rows >= config_.panel_rows; }

 private:
  static bool heads_are_adjacent(const Tensor& cache) { return cache.strides[2] == cache.shape[3]; }
  // A sequence's queries share one list of keys, or in sparse attention have one each. Each list has so many rows for a
  // KV head, in so many tiles.
  int lists_of(const Sequence& sequence) const { return job_.shape.is_sparse() ? sequence.q_len : 1; }
  int64_t rows_of(const Sequence& sequence) const { return job_.shape.sharing_rows(sequence.q_len); }
  int64_t tiles_of(const Sequence& sequence) const { return ceil_div(rows_of(sequence), config_.tile_rows); }

  // How many runs the KV heads are cut into.
  int64_t head_runs(const Sequence& sequence) const {
    const int64_t rows = rows_of(sequence);
    const int64_t heads = rows == 0 || takes_panels(rows) ? 1 : std::min(max_heads_, config_.tile_rows / rows);
    return ceil_div(job_.shape.kv_heads, std::max<int64_t>(heads, 1));
  }

  const Job& job_;
  const Sizes& sizes_;
  const SimdConfig& config_;
  const int64_t* block_ends_;
  int64_t sequences_;
  int64_t max_heads_ = 1;  // in a block
  int64_t blocks_ = 0, splits_ = 1;
  double work_ = 0;
};

// The workspace: where each sequence's blocks end, each worker's buffers, a set of partials for each worker or,
// when keys are split, for each task, and an FP8 output before it is quantised.
class Workspace {
 public:
  Workspace(void* memory, const Shape& shape, const SimdConfig& config, int threads, const Sizes& sizes)
      : shape_(shape), config_(config), scratch_(memory) {
    cpu::Scratch buffers, partials;
    [[maybe_unused]] const BlockBuffers measured_buffers(buffers, shape, config.tile_rows, config.tile_keys);
    [[maybe_unused]] const Partials measured_partials(partials, shape, config.tile_rows);
    buffers_bytes_ = static_cast<int64_t>(buffers.bytes());
    partials_bytes_ = static_cast<int64_t>(partials.bytes());
    block_ends_ = scratch_.take<int64_t>(sizes[kSequences]);
    buffers_ = scratch_.take<std::byte>(threads * buffers_bytes_);
    partials_ = scratch_.take<std::byte>(2 * kTasksPerThread * threads * partials_bytes_);
    const int64_t tokens = shape.quantizes() ? sizes[kTokens] : 0;
    unquantized_ = Tensor::dense(scratch_.take<float>(tokens * shape.heads * shape.v_dim), DType::fp32,
                                 {tokens, shape.heads, shape.v_dim});
  }

  size_t bytes() const { return scratch_.bytes(); }
  const Tensor& unquantized() const { return unquantized_; }
  int64_t* block_ends() const { return block_ends_; }

  BlockBuffers buffers(int worker) const {
    cpu::Scratch part(buffers_ + worker * buffers_bytes_);
    return {part, shape_, config_.tile_rows, config_.tile_keys};
  }

  Partials partials(int64_t index) const {
    cpu::Scratch part(partials_ + index * partials_bytes_);
    return {part, shape_, config_.tile_rows};
  }

 private:
  const Shape& shape_;
  const SimdConfig& config_;
  cpu::Scratch scratch_;
  int64_t buffers_bytes_, partials_bytes_;
  int64_t* block_ends_;
  std::byte *buffers_, *partials_;
  Tensor unquantized_;
};

}  // namespace tilewright::attention::simd
