#include "backends/emu/region_map.h"

#include <algorithm>
#include <cstdlib>

#include "support/strings.h"

namespace tilewright::emu {

Footprint::Footprint(const Region& region)
    : begin_(reinterpret_cast<intptr_t>(region.tensor.data)),
      writable_(region.writable),
      name_(region.name),
      tensor_(region.tensor) {
  if (tensor_.data == nullptr || tensor_.elements() == 0) return;
  extent_ = run_ = size_of(tensor_.dtype);
  std::vector<Dimension> all;
  for (int dim = 0; dim < tensor_.rank; ++dim) {
    const int64_t stride = tensor_.strides[dim] * size_of(tensor_.dtype);
    if (stride < 0) begin_ += stride * (tensor_.shape[dim] - 1);
    if (stride == 0 || tensor_.shape[dim] == 1) continue;
    all.push_back({static_cast<uint64_t>(tensor_.shape[dim]), static_cast<uint64_t>(std::abs(stride))});
  }
  std::ranges::sort(all, {}, &Dimension::stride);
  for (const Dimension& dim : all) {
    const bool joins_run = dimensions_.empty() && dim.stride <= run_;
    if (!joins_run) dimensions_.insert(dimensions_.begin(), {dim.count, dim.stride, extent_});
    extent_ += (dim.count - 1) * dim.stride;
    if (joins_run) run_ = extent_;
  }
}

bool Footprint::holds_from(size_t dim, uint64_t offset, size_t bytes) const {
  if (dim == dimensions_.size()) return offset + bytes <= run_;
  const auto [count, stride, inner_extent] = dimensions_[dim];
  // More than one entry can reach the offset only where the dimensions interleave.
  for (uint64_t entries = std::min(offset / stride + 1, count); entries > 0; --entries) {
    const uint64_t rest = offset - (entries - 1) * stride;
    if (rest >= inner_extent) break;
    if (holds_from(dim + 1, rest, bytes)) return true;
  }
  return false;
}

uint64_t Footprint::distance_to(const void* address) const {
  const int64_t offset = offset_of(address);
  if (offset < 0) return -static_cast<uint64_t>(offset);
  return static_cast<uint64_t>(offset) < extent_ ? 0 : offset - extent_ + 1;
}

std::string Footprint::locate(const void* address, size_t bytes) const {
  const int64_t offset = offset_of(address);
  const char* place = holds(address, bytes)      ? ""
                      : offset < 0               ? ", before its start"
                      : offset + bytes > extent_ ? ", past its end"
                                                 : ", in a gap between its rows";
  std::vector<std::string> strides(tensor_.rank);
  for (int dim = 0; dim < tensor_.rank; ++dim) strides[dim] = std::to_string(tensor_.strides[dim]);
  return fmt::format("at offset {} of {} ({}, strides [{}]){}", offset, name_, tensor_.describe(), join(strides, ", "),
                     place);
}

RegionMap::RegionMap(std::span<const Region> regions) : footprints_(regions.begin(), regions.end()) {
  std::ranges::stable_partition(footprints_, &Footprint::writable);
}

std::string RegionMap::locate(const void* address, size_t bytes) const {
  if (footprints_.empty()) return fmt::format("at address {}", address);
  if (const Footprint* holder = find(address, bytes)) return holder->locate(address, bytes);
  const auto distance = [&](const Footprint& footprint) { return footprint.distance_to(address); };
  return std::ranges::min_element(footprints_, {}, distance)->locate(address, bytes);
}

}  // namespace tilewright::emu
