#pragma once

#include "templates/arch/cuda/wgmma_accumulator.h"
#include "templates/pipeline/tma_tile.h"

// wgmma on typed tiles. The caller fences, commits and waits.
namespace tw {

// One wgmma takes this much of K.
constexpr int kWgmmaDepthBytes = 32;

enum class Major { k, mn };

// The matrix descriptor of a tile. A K-major one is multiplied along its rows, and an MN-major one down its columns.
template <IsTmaTile Tile, Major Layout>
class Descriptor {
 public:
  TW_DEVICE explicit Descriptor(Tile tile)
      : low_word_(kLeadingBytes / kUnit << 16 | (shared_address(tile.data) & kAddressBits) / kUnit) {}

  // The swizzle is a function of the address, so a start within a row needs no other change.
  TW_DEVICE uint64 at(int row, int byte) const {
    const int offset = byte / kPanelRowBytes * Tile::kPanelBytes + panel_bytes(row) + byte % kPanelRowBytes;
    return kHighWord << 32 | (low_word_ + offset / kUnit);
  }

 private:
  static constexpr int kUnit = 16;  // bytes, in which the fields count
  static constexpr int kLeadingBytes = Layout == Major::k ? kUnit : Tile::kPanelBytes;
  static constexpr uint32 kAddressBits = 0x3ffff;
  static constexpr uint64 kSwizzle128 = 1;
  static constexpr uint64 kHighWord = kSwizzle128 << 30 | panel_bytes(kSwizzleRows) / kUnit;

  uint32 low_word_;
};

template <IsTmaTile Tile>
TW_DEVICE Descriptor<Tile, Major::k> k_major(Tile tile) {
  return Descriptor<Tile, Major::k>(tile);
}
template <IsTmaTile Tile>
TW_DEVICE Descriptor<Tile, Major::mn> mn_major(Tile tile) {
  return Descriptor<Tile, Major::mn>(tile);
}

// Starts acc = a * transpose(b), plus acc if `accumulate`, over `Bytes` of each row from `first_byte` on. It takes the
// first 64 rows of a.
template <int Bytes, int Columns, class A, class B>
  requires SameAs<typename A::Element, typename B::Element> && (B::kRows == Columns)
TW_DEVICE void start_wgmma(WgmmaAccumulator<Columns>& acc, Descriptor<A, Major::k> a, Descriptor<B, Major::k> b,
                           int first_byte, bool accumulate) {
  TW_UNROLL
  for (int byte = first_byte; byte < first_byte + Bytes; byte += kWgmmaDepthBytes) {
    wgmma<typename A::Element>(acc.values, a.at(0, byte), b.at(0, byte), accumulate || byte != first_byte);
  }
}

// Starts acc += a * b, with a in registers: one operand for each 16 rows of b.
template <int Columns, int Operands, class B>
  requires(B::kRows* kSizeOf<typename B::Element> == Operands * kWgmmaDepthBytes)
TW_DEVICE void start_wgmma(WgmmaAccumulator<Columns>& acc, const Words<16> (&a)[Operands], Descriptor<B, Major::mn> b) {
  TW_UNROLL
  for (int i = 0; i < Operands; ++i) {
    wgmma_from_registers<typename B::Element, true>(acc.values, a[i], b.at(i * B::kRows / Operands, 0), true);
  }
}

}  // namespace tw
