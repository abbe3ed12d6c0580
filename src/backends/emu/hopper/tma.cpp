#include "backends/emu/hopper/tma.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/emu/cluster.h"

namespace tilewright::emu {
namespace {

struct EncodedMap {
  static constexpr uint64_t kMark = 0x70616d2d756d65;

  uint64_t mark;
  TensorMapDescription description;
};
static_assert(sizeof(EncodedMap) <= sizeof(tw::TensorMap));

constexpr int kRank = 4;
constexpr int kDestinationAlignment = 128;

TensorMapDescription decode(const void* map) {
  if (!Cluster::current().is_in_arguments(map, sizeof(tw::TensorMap))) {
    fault("gives TMA a tensor map that is not in the kernel's arguments; a copy of one won't do");
  }
  EncodedMap encoded;
  std::memcpy(&encoded, map, sizeof encoded);
  const TensorMapDescription& tensor = encoded.description;
  if (encoded.mark != EncodedMap::kMark) fault("gives TMA a tensor map that this device did not encode");
  if (tensor.rank != kRank) fault("gives {} coordinates for a tensor map of rank {}", kRank, tensor.rank);
  if (tensor.swizzle_bytes != 0 && tensor.box[0] * tensor.element_bytes != tensor.swizzle_bytes) {
    fault("copies a box whose rows are narrower than its swizzle, which the emulator doesn't model");
  }
  return tensor;
}

// The box, densely and with zeros for what is outside the tensor.
std::vector<char> read_box(Block& block, const TensorMapDescription& tensor, const std::array<int32_t, kRank>& corner) {
  const int64_t row_bytes = int64_t{tensor.box[0]} * tensor.element_bytes;
  const int64_t start = int64_t{corner[0]} * tensor.element_bytes;
  if (start % kChunkBytes != 0) fault("starts a TMA box {} bytes into a row, which is not a multiple of 16", start);
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + row_bytes, tensor.sizes[0] * tensor.element_bytes);
  const int rows = tensor.box[1] * tensor.box[2] * tensor.box[3];
  std::vector<char> box(rows * row_bytes);
  for (int row = 0; row < rows && first < end; ++row) {
    int64_t offset = first;
    bool inside = true;
    for (int dim = 1, rest = row; dim < kRank && inside; rest /= tensor.box[dim++]) {
      const int64_t index = int64_t{corner[dim]} + rest % tensor.box[dim];
      inside = index >= 0 && index < tensor.sizes[dim];
      if (inside) offset += index * tensor.strides[dim];
    }
    if (!inside) continue;
    const char* from = static_cast<const char*>(tensor.base) + offset;
    block.memory().check_global(block.thread(), from, end - first, Access::read);
    std::memcpy(&box[row * row_bytes + first - start], from, end - first);
  }
  return box;
}

// Where each chunk of the box goes.
std::vector<uint32_t> place_box(Block& block, const void* shared_to, const TensorMapDescription& tensor) {
  size_t bytes = tensor.element_bytes;
  for (int dim = 0; dim < kRank; ++dim) bytes *= tensor.box[dim];
  const uint32_t start = block.memory().shared_offset(shared_to, bytes, Access::async_write, "TMA");
  if (start % kDestinationAlignment != 0) {
    fault("starts a TMA copy to offset {} of shared memory, which is misaligned: it must be a multiple of {}", start,
          kDestinationAlignment);
  }
  std::vector<uint32_t> chunks(bytes / kChunkBytes);
  for (uint32_t i = 0; i < chunks.size(); ++i) chunks[i] = swizzled(start + i * kChunkBytes, tensor.swizzle_bytes);
  return chunks;
}

}  // namespace

tw::TensorMap encode_tensor_map(const TensorMapDescription& description) {
  const EncodedMap encoded{EncodedMap::kMark, description};
  tw::TensorMap map{};
  std::memcpy(map.opaque, &encoded, sizeof encoded);
  return map;
}

void start_tma_load(Block& block, const TmaLoad& load) {
  Cluster& cluster = Cluster::current();
  if (load.blocks == 0 || load.blocks >> cluster.size() != 0) {
    fault("multicasts to the blocks {:#b} of a cluster of {}", load.blocks, cluster.size());
  }
  const TensorMapDescription tensor = decode(load.map);
  const std::vector<uint32_t> chunks = place_box(block, load.shared_to, tensor);
  const std::vector<char> box = read_box(block, tensor, load.corner);
  const auto bytes = static_cast<int>(box.size());
  for (int rank = 0; rank < cluster.size(); ++rank) {
    if ((load.blocks >> rank & 1) == 0) continue;
    BlockMemory& memory = cluster.block(rank).memory();
    const Moment done = cluster.mbarriers().deliver(block, {rank, load.barrier_offset}, bytes, load.site);
    memory.ordered().write_by_tma(block.fiber(), chunks, done, load.site);
    memory.banks().count_without_conflicts(bytes);
    for (size_t i = 0; i < chunks.size(); ++i) {
      std::memcpy(memory.shared_base() + chunks[i], &box[i * kChunkBytes], kChunkBytes);
    }
  }
}

}  // namespace tilewright::emu
