#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tilewright::emu {

// The 64 bits by which wgmma finds an operand in shared memory (PTX ISA, "Matrix Descriptor Format"). The operand has
// some lines, which are rows of A or columns of B, and each is 32 bytes deep along K. The methods throw Fault.
class MatrixDescriptor {
 public:
  // `origin` is the shared address of the block's first byte.
  MatrixDescriptor(uint64_t bits, uint32_t origin, size_t shared_bytes);

  // The offsets of the two chunks of each line in turn.
  void list_k_major(int lines, std::vector<uint32_t>& chunks) const;
  // For 16-bit elements. For each of the 16 values of k in turn, the offsets of the chunks of eight lines.
  void list_mn_major(int lines, std::vector<uint32_t>& chunks) const;

 private:
  void check_start(int bytes_of_row) const;
  uint32_t offset_of(uint32_t address) const;

  uint32_t start_, leading_, stride_;
  int swizzle_bytes_;
  uint32_t origin_;
  size_t shared_bytes_;
};

}  // namespace tilewright::emu
