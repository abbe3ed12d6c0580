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
constexpr int kSharedAlignment = 128;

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

// Calls `visit(global, offset in the dense box, bytes)` for the part of each row that is inside the tensor.
template <class Visit>
void for_each_row(const TensorMapDescription& tensor, const Corner& corner, const Visit& visit) {
  const int64_t row_bytes = int64_t{tensor.box[0]} * tensor.element_bytes;
  const int64_t start = int64_t{corner[0]} * tensor.element_bytes;
  if (start % kChunkBytes != 0) fault("starts a TMA box {} bytes into a row, which is not a multiple of 16", start);
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + row_bytes, tensor.sizes[0] * tensor.element_bytes);
  const int rows = tensor.box[1] * tensor.box[2] * tensor.box[3];
  for (int row = 0; row < rows && first < end; ++row) {
    int64_t offset = first;
    bool inside = true;
    for (int dim = 1, rest = row; dim < kRank && inside; rest /= tensor.box[dim++]) {
      const int64_t index = int64_t{corner[dim]} + rest % tensor.box[dim];
      inside = index >= 0 && index < tensor.sizes[dim];
      if (inside) offset += index * tensor.strides[dim];
    }
    char* base = static_cast<char*>(const_cast<void*>(tensor.base));
    if (inside) visit(base + offset, row * row_bytes + first - start, end - first);
  }
}

// Where each chunk of the box lies.
std::vector<uint32_t> place_box(Block& block, const void* shared, const TensorMapDescription& tensor, Access access) {
  size_t bytes = tensor.element_bytes;
  for (int dim = 0; dim < kRank; ++dim) bytes *= tensor.box[dim];
  const uint32_t start = block.memory().shared_offset(shared, bytes, access, "TMA");
  if (start % kSharedAlignment != 0) {
    fault("starts a TMA copy {} offset {} of shared memory, which is misaligned: it must be a multiple of {}",
          access == Access::read ? "from" : "to", start, kSharedAlignment);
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

void check_tensor_map(const void* map) { decode(map); }

void start_tma_load(Block& block, const TmaLoad& load) {
  Cluster& cluster = Cluster::current();
  if (load.blocks == 0 || load.blocks >> cluster.size() != 0) {
    fault("multicasts to the blocks {:#b} of a cluster of {}", load.blocks, cluster.size());
  }
  const TensorMapDescription tensor = decode(load.map);
  const std::vector<uint32_t> chunks = place_box(block, load.shared_to, tensor, Access::async_write);
  std::vector<char> box(chunks.size() * kChunkBytes);
  for_each_row(tensor, load.corner, [&](const char* from, int64_t offset, int64_t bytes) {
    block.memory().check_global(block.thread(), from, bytes, Access::read);
    std::memcpy(&box[offset], from, bytes);
  });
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

TmaStores::Groups& TmaStores::groups_of(int fiber) {
  const auto [found, is_new] = groups_.try_emplace(fiber);
  if (is_new) found->second.agent = clocks_.add_agent();
  return found->second;
}

void TmaStores::start(Block& block, const void* shared_from, const void* map, const Corner& corner, Site site) {
  if (std::ranges::min(corner) < 0) fault("starts a TMA store at a negative coordinate");
  const TensorMapDescription tensor = decode(map);
  const std::vector<uint32_t> chunks = place_box(block, shared_from, tensor, Access::read);
  Groups& groups = groups_of(block.fiber());
  groups.last = {groups.agent, groups.committed + 1};
  groups.site = site;
  BlockMemory& memory = block.memory();
  memory.ordered().read_by_tma(block.fiber(), chunks, groups.last, site);
  std::vector<char> box(chunks.size() * kChunkBytes);
  memory.banks().count_without_conflicts(static_cast<int>(box.size()));
  for (size_t i = 0; i < chunks.size(); ++i) {
    std::memcpy(&box[i * kChunkBytes], memory.shared_base() + chunks[i], kChunkBytes);
  }
  for_each_row(tensor, corner, [&](char* to, int64_t offset, int64_t bytes) {
    memory.check_global(block.thread(), to, bytes, Access::write);
    std::memcpy(to, &box[offset], bytes);
  });
}

void TmaStores::wait(int fiber, int pending) {
  const Groups& groups = groups_of(fiber);
  auto done = std::make_shared<Clock>();
  done->add({groups.agent, groups.committed - pending});
  clocks_.acquire(fiber, done);
}

std::optional<Report> TmaStores::find_unfinished() const {
  const int threads = clocks_.block_threads();
  for (const auto& [fiber, groups] : groups_) {
    if (groups.site == nullptr || clocks_.knows(fiber, groups.last)) continue;
    return Report{{"starts a TMA store that may read shared memory after its block has ended: it never waits for it"},
                  fiber / threads,
                  fiber % threads,
                  groups.site};
  }
  return std::nullopt;
}

}  // namespace tilewright::emu
