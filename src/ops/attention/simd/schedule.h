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
  Schedule(const Job& job, const Sizes& sizes, int tile_rows, int64_t* block_ends)
      : job_(job), sizes_(sizes), tile_rows_(tile_rows), block_ends_(block_ends), sequences_(sizes[kSequences]) {
    const Shape& shape = job.shape;
    const double bytes_per_pair = static_cast<double>(shape.head_dim + shape.v_dim) / cpu::kMultiplyAddsPerByte;
    for (int64_t number = 0; number < sequences_; ++number) {
      const Sequence sequence = read_sequence(job, sizes, number);
      block_ends[number] = blocks_ += blocks_per_head(sequence) * shape.kv_heads;
      const int keys = shape.window != 0 ? std::min(shape.window, sequence.kv_len) : sequence.kv_len;
      max_keys_ = std::max(max_keys_, keys);
      // Upcasting a key costs about as much as four rows do.
      work_ += bytes_per_pair * keys * (static_cast<double>(sequence.q_len) * shape.heads + 4 * shape.kv_heads);
    }
  }

  int64_t blocks() const { return blocks_; }
  int max_keys() const { return max_keys_; }
  int64_t work() const { return static_cast<int64_t>(std::min(work_, 1e18)); }

  Block block(int64_t index) const {
    const int64_t number = std::upper_bound(block_ends_, block_ends_ + sequences_, index) - block_ends_;
    const Sequence sequence = read_sequence(job_, sizes_, number);
    // Backwards, since later rows see more keys, and the longest tasks should start first.
    const int64_t from_end = block_ends_[number] - 1 - index;
    const int64_t first_row = from_end / job_.shape.kv_heads * tile_rows_;
    return {job_, sequence, static_cast<int>(from_end % job_.shape.kv_heads), first_row,
            static_cast<int>(std::min<int64_t>(tile_rows_, rows_of(sequence) - first_row))};
  }

 private:
  int64_t rows_of(const Sequence& sequence) const { return int64_t{sequence.q_len} * job_.shape.group(); }
  int64_t blocks_per_head(const Sequence& sequence) const { return ceil_div(rows_of(sequence), tile_rows_); }

  const Job& job_;
  const Sizes& sizes_;
  int tile_rows_;
  const int64_t* block_ends_;
  int64_t sequences_;
  int64_t blocks_ = 0;
  int max_keys_ = 0;
  double work_ = 0;
};

// The workspace: where each sequence's blocks end, each worker's buffers, and a set of partials for each worker or,
// when keys are split, for each task.
class Workspace {
 public:
  Workspace(void* memory, const Shape& shape, const SimdConfig& config, int threads, int64_t sequences)
      : shape_(shape), config_(config), scratch_(memory) {
    cpu::Scratch buffers, partials;
    [[maybe_unused]] const BlockBuffers measured_buffers(buffers, shape, config.tile_rows, config.tile_keys);
    [[maybe_unused]] const Partials measured_partials(partials, shape, config.tile_rows);
    buffers_bytes_ = static_cast<int64_t>(buffers.bytes());
    partials_bytes_ = static_cast<int64_t>(partials.bytes());
    block_ends_ = scratch_.take<int64_t>(sequences);
    buffers_ = scratch_.take<std::byte>(threads * buffers_bytes_);
    partials_ = scratch_.take<std::byte>(2 * kTasksPerThread * threads * partials_bytes_);
  }

  size_t bytes() const { return scratch_.bytes(); }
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
};

}  // namespace tilewright::attention::simd
