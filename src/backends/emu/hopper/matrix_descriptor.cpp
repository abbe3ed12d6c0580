#include "backends/emu/hopper/matrix_descriptor.h"

#include <algorithm>
#include <array>

#include "backends/emu/hopper/ordered_memory.h"

namespace tilewright::emu {
namespace {

constexpr uint64_t kField = 0x3fff;
constexpr uint64_t kKnownBits = kField | kField << 16 | kField << 32 | uint64_t{3} << 62;
constexpr uint32_t kAddressBits = 0x3ffff;
constexpr std::array kSwizzles{0, 128, 64, 32};
// A swizzle's pattern, like a core matrix, has this many rows.
constexpr int kRows = 8;

uint32_t bytes_in_field(uint64_t bits, int position) { return static_cast<uint32_t>((bits >> position & kField) << 4); }

}  // namespace

MatrixDescriptor::MatrixDescriptor(uint64_t bits, uint32_t origin, size_t shared_bytes)
    : start_(bytes_in_field(bits, 0)),
      leading_(bytes_in_field(bits, 16)),
      stride_(bytes_in_field(bits, 32)),
      swizzle_bytes_(kSwizzles[bits >> 62]),
      origin_(origin & kAddressBits),
      shared_bytes_(shared_bytes) {
  if ((bits & ~kKnownBits) != 0) {
    fault("gives wgmma the descriptor {:#018x}, which has reserved bits or a base offset set", bits);
  }
}

// With no base offset, an operand starts in the first row of its swizzle's pattern and stays within the rows.
void MatrixDescriptor::check_start(int bytes_of_row) const {
  if (swizzle_bytes_ == 0) return;
  const int pattern_bytes = kRows * swizzle_bytes_;
  const int inside = static_cast<int>(start_) % pattern_bytes;
  if (inside + std::min(bytes_of_row, swizzle_bytes_) <= swizzle_bytes_) return;
  fault(
      "gives wgmma a misaligned operand: it starts {} bytes past a multiple of {}, outside the first row of its "
      "{}-byte swizzle",
      inside, pattern_bytes, swizzle_bytes_);
}

uint32_t MatrixDescriptor::offset_of(uint32_t address) const {
  const int64_t offset = int64_t{swizzled(address, swizzle_bytes_)} - origin_;
  if (offset < 0 || offset + kChunkBytes > static_cast<int64_t>(shared_bytes_)) {
    fault("starts a wgmma that reads at offset {} of shared memory, outside the block's {} bytes", offset,
          shared_bytes_);
  }
  return static_cast<uint32_t>(offset);
}

void MatrixDescriptor::list_k_major(int lines, std::vector<uint32_t>& chunks) const {
  check_start(2 * kChunkBytes);
  const uint32_t pitch = std::max(swizzle_bytes_, kChunkBytes);
  const uint32_t second_chunk = swizzle_bytes_ == 0 ? leading_ : kChunkBytes;
  chunks.clear();
  for (int line = 0; line < lines; ++line) {
    const uint32_t address = start_ + line / kRows * stride_ + line % kRows * pitch;
    chunks.push_back(offset_of(address));
    chunks.push_back(offset_of(address + second_chunk));
  }
}

void MatrixDescriptor::list_mn_major(int lines, std::vector<uint32_t>& chunks) const {
  constexpr int kDepth = 16;
  const int bytes = 2 * lines;
  check_start(bytes);
  const int pitch = std::max(swizzle_bytes_, kChunkBytes);
  // The two offsets swap their meanings when there is no swizzle.
  const uint32_t next_panel = swizzle_bytes_ == 0 ? stride_ : leading_;
  const uint32_t next_rows = swizzle_bytes_ == 0 ? leading_ : stride_;
  chunks.clear();
  for (int k = 0; k < kDepth; ++k) {
    uint32_t row = start_ + k / kRows * next_rows + k % kRows * pitch;
    for (int first = 0; first < bytes; first += pitch, row += next_panel) {
      for (int at = 0; at < std::min(pitch, bytes - first); at += kChunkBytes) chunks.push_back(offset_of(row + at));
    }
  }
}

}  // namespace tilewright::emu
