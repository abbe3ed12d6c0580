#pragma once

#include <cstdint>

#include "backends/cpu/scratch.h"
#include "ops/gemm/simd/args.h"
#include "support/arithmetic.h"
#include "templates/formats/packed_layout.h"

// What CpuGemm asks of the code that is compiled for each instruction set.
namespace tilewright::gemm::simd {

// Two vectors of the widest instruction set. Packed matrices are padded to a multiple of it along k, and no form packs
// more rows together.
constexpr int64_t kPackUnit = 32;
// Every register tile's count of rows of b divides this, and so does every vector's count of lanes.
constexpr int64_t kColumnUnit = 48;
// The forms that stream pack a number of rows together that divides this.
constexpr int64_t kMaxStreamRowUnit = 4;
constexpr int kLargestBlock = 128;

// The room that a packed row of a may take. With 4-bit weights, it is followed by the sums of its groups if they are
// INT4, and by a line that keeps the rows out of the same cache sets.
constexpr int64_t packed_row_floats(const tw::Format& b_format, int64_t k) {
  constexpr int64_t kLine = cpu::Scratch::kLineFloats;
  const int64_t sums = b_format.element == tw::Element::int4 ? round_up(ceil_div(k, tw::kMinPackedGroup), kLine) : 0;
  return round_up(k, kPackUnit) + (b_format.is_packed() ? sums + kLine : 0);
}

struct Tiling {
  int64_t m, n, k;
  bool bf16_pairs;

  // A tile that quantises is widened to whole blocks.
  int64_t max_columns() const { return round_up(round_up(n, kLargestBlock), kColumnUnit); }
  // Not powers of two, which would put every row into the same cache sets.
  int64_t acc_stride() const { return m + 16; }
  int64_t staged_stride() const { return k + 16; }
  int64_t scratch_floats() const { return max_columns() * acc_stride() + kPackUnit * staged_stride(); }
  int64_t sums_floats() const { return m * max_columns(); }
};

// A task's part of out, at most Tiling::m by Tiling::max_columns(). A form that streams may take any tile whose sums
// fit into Tiling::sums_floats().
struct Tile {
  int64_t first_row, rows, first_column, columns;

  int64_t sums_stride() const { return round_up(columns, kColumnUnit); }
};

// One way to multiply. Each first copies a into an order of its own, and then reads b in place. `scratch` has
// Tiling::scratch_floats().
struct Form {
  // Packs kPackUnit rows from `first_row`, or as many as there are.
  void (*pack)(const Args&, const Tiling&, int64_t first_row, float* packed, float* scratch);
  // Fills `sums` with the tile of a * transpose(b), row by row.
  void (*multiply)(const Args&, const Tiling&, const float* packed, const Tile&, float* sums, float* scratch);
  // Tiles of a multiple of this many columns waste no arithmetic.
  int64_t column_unit;
};

// These two stream b from memory. The first is for the fewest rows: dot products along k, with b upcast in registers.
Form dot_form(DType type, bool bf16_pairs);
// The second has lanes along both m and k.
Form quad_form(DType type, bool bf16_pairs);
// For many rows: outer products of panels of a with a few upcast rows of b.
Form panel_form(DType type);
// These take 4-bit weights, with lanes along n. The first streams b, and dequantises it in registers.
Form packed_stream_form(bool bf16_pairs);
// In its place for one row, by INT4 in groups of whole steps. It sums in another order.
Form packed_lone_row_form();
// For many rows: it dequantises a strip of b into the cache, for all the rows of a tile.
Form packed_strip_form(bool bf16_pairs);

// The epilogue: makes the tile of out from its sums with b and, if there is an activation, with up. It overwrites both.
void write_tile(const Args& args, const Tile& tile, float* sums, float* up_sums);

}  // namespace tilewright::gemm::simd
