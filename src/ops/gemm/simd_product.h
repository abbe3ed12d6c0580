#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "core/tensor.h"

// What Multiplier and its two forms share.
namespace tilewright::gemm::simd {

// The tensors of one GEMM, as operands.h describes them.
struct Product {
  Tensor a, b, out;
  Tensor a_scales, b_scales;  // FP8 only
  int block = 0;

  int64_t m() const { return a.shape[0]; }
  int64_t n() const { return b.shape[0]; }
  int64_t k() const { return a.shape[1]; }
  bool scaled() const { return is_fp8(a.dtype); }

  // The product for `count` rows of a and out.
  Product rows(int64_t first, int64_t count) const {
    return {a.slice(0, first, count),
            b,
            out.slice(0, first, count),
            scaled() ? a_scales.slice(0, first, count) : Tensor{},
            b_scales,
            block};
  }
};

// The scales of one row, by the column of the matrix that they apply to.
class RowScales {
 public:
  RowScales(const Product& product, const Tensor& scales, int64_t row)
      : first_(scales.as<float>() + row * scales.strides[0]),
        stride_(scales.strides[1]),
        shift_(std::countr_zero(static_cast<unsigned>(product.block))) {}

  static RowScales of_a(const Product& product, int64_t row) { return {product, product.a_scales, row}; }
  static RowScales of_b(const Product& product, int64_t row) {
    return {product, product.b_scales, product.scaled() ? row / product.block : 0};
  }

  float at(int64_t column) const { return first_[(column >> shift_) * stride_]; }

 private:
  const float* first_;
  int64_t stride_;
  int shift_;
};

// Two vectors of the widest instruction set. Packed matrices are padded to a multiple of it in both directions.
constexpr int64_t kPackUnit = 32;
// The most rows of b in a register tile; every other count divides it.
constexpr int64_t kMostTileRows = 12;
// The stream form reads this many rows of b at once.
constexpr int kStreams = 4;

struct Tiling {
  int64_t m, n, k;
  bool bf16_pairs;

  // Not a power of two, which would put every staged row into the same cache sets.
  int64_t staged_stride() const { return k + 16; }
  int64_t scratch_floats() const { return m * n + kPackUnit * staged_stride(); }
};

// A task's part of out, at most Tiling::m by Tiling::n. In the stream form it may be as wide as the scratch can hold.
struct Tile {
  int64_t first_row, rows, first_column, columns;
};

// One way to multiply. Both first copy a into an order of their own, widened and scaled, and then read b in place.
// `scratch` has Tiling::scratch_floats().
struct Form {
  // Packs kPackUnit rows from `first_row`, or as many as there are.
  void (*pack)(const Product&, const Tiling&, int64_t first_row, float* packed, float* scratch);
  void (*multiply)(const Product&, const Tiling&, const float* packed, const Tile&, float* scratch);
};

// For few rows: dot products along k, with b widened in registers as it streams from memory.
Form stream_form(DType type);
// For many rows: outer products of panels of a with a few widened rows of b.
Form panel_form();

}  // namespace tilewright::gemm::simd
