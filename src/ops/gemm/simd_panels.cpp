// Vector lanes run along m. Only a, the small operand, is then transposed; rows of b are widened as they lie, a few at
// a time, and their elements broadcast. Sums come out transposed, [n][m], and are turned back once a tile is finished.
#include <algorithm>

#include "backends/cpu/scratch.h"
#include "backends/cpu/targets.h"
#include "ops/gemm/simd_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/gemm/simd_panels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::gemm::simd::HWY_NAMESPACE {
namespace {

using namespace cpu::HWY_NAMESPACE;

static_assert(kPackUnit % kPanelWidth == 0 && kMostTileRows % kTileRows == 0);

// How many floats hold `elements` of a row.
int64_t steps_in(const Tiling& tiling, int64_t elements) {
  return tiling.bf16_pairs ? ceil_div(elements, 2) : elements;
}

// Copies up to Tiling::k elements of a row, from `first`, as the register tile reads them.
void stage(const Product& product, const Tiling& tiling, const std::byte* row, const RowScales& scales, int64_t first,
           float* to) {
  const DType type = product.a.dtype;
  const int64_t count = std::min(tiling.k, product.k() - first);
  const std::byte* from = row + first * size_of(type);
  if (tiling.bf16_pairs) {
    to[count / 2] = 0;
    std::memcpy(to, from, count * size_of(type));
  } else if (product.scaled()) {
    for (int64_t i = 0; i < count; i += product.block) {
      widen(type, from + i, std::min<int64_t>(product.block, count - i), to + i, scales.at(first + i));
    }
  } else {
    widen(type, from, count, to);
  }
}

// The panel that starts at `row`, from its element `k`.
int64_t panel_offset(const Product& product, const Tiling& tiling, int64_t row, int64_t k) {
  return row * steps_in(tiling, product.k()) + steps_in(tiling, k) * kPanelWidth;
}

void pack_panels(const Product& product, const Tiling& tiling, int64_t first_row, float* packed, float* staged) {
  const int64_t stride = tiling.staged_stride();
  for (int64_t panel = first_row; panel < std::min(product.m, first_row + kPackUnit); panel += kPanelWidth) {
    for (int64_t k = 0; k < product.k(); k += tiling.k) {
      for (int i = 0; i < kPanelWidth; ++i) {
        const int64_t row = std::min(panel + i, product.m - 1);
        stage(product, tiling, product.a_row(row), RowScales::of_a(product, row), k, staged + i * stride);
      }
      transpose(staged, stride, kPanelWidth, steps_in(tiling, std::min(tiling.k, product.k() - k)),
                packed + panel_offset(product, tiling, panel, k), kPanelWidth);
    }
  }
}

// A few rows of b within a tile: kTileRows from `column`, and Tiling::k elements from `k`.
struct Strip {
  int64_t column, k;
};

int64_t row_of_b(const Product& product, const Tile& tile, Strip strip, int64_t i) {
  return std::min(tile.first_column + strip.column + i, product.n() - 1);
}

void prefetch_rows(const Product& product, const Tiling& tiling, const Tile& tile, Strip strip, int64_t first,
                   int64_t end) {
  const int64_t bytes = std::min(tiling.k, product.k() - strip.k) * size_of(product.b.dtype);
  for (int64_t i = first; i < end && bytes > 0; ++i) {
    const std::byte* row = product.b.address(row_of_b(product, tile, strip, i), strip.k);
    for (int64_t at = 0; at < bytes; at += cpu::Scratch::kLineBytes) __builtin_prefetch(row + at, 0, 2);
  }
}

// Adds the staged strip, times each of the tile's panels, to `sums`. Between panels it fetches the next strip.
template <bool kPairs>
HWY_NOINLINE void sweep_panels(const Product& product, const Tiling& tiling, const float* packed, const Tile& tile,
                               Strip strip, const float* staged, float* sums) {
  const ScalarRows weights{staged, tiling.staged_stride(), 1};
  const int64_t steps = steps_in(tiling, std::min(tiling.k, product.k() - strip.k));
  const int64_t panels = ceil_div(tile.rows, kPanelWidth);
  const bool last = strip.column + kTileRows >= tile.columns;
  const Strip next = last ? Strip{0, strip.k + tiling.k} : Strip{strip.column + kTileRows, strip.k};
  for (int64_t i = 0; i < panels; ++i, sums += kPanelWidth) {
    prefetch_rows(product, tiling, tile, next, kTileRows * i / panels, kTileRows * (i + 1) / panels);
    const float* panel = packed + panel_offset(product, tiling, tile.first_row + i * kPanelWidth, strip.k);
    if (tile.rows - i * kPanelWidth > kLanes) {
      multiply_panel<2, kPairs>(weights, panel, steps, sums, tiling.sums_stride(), strip.k > 0);
    } else {
      multiply_panel<1, kPairs>(weights, panel, steps, sums, tiling.sums_stride(), strip.k > 0);
    }
  }
}

void write_tile(const Product& product, const Tiling& tiling, const Tile& tile, const float* sums, float* staged) {
  for (int64_t first = 0; first < tile.rows; first += kPackUnit) {
    const int64_t rows = std::min(kPackUnit, tile.rows - first);
    transpose(sums + first, tiling.sums_stride(), tile.columns, round_up(rows, 4), staged, tiling.n);
    for (int64_t row = 0; row < rows; ++row) {
      narrow(staged + row * tiling.n, tile.columns, product.out.dtype,
             product.out_at(tile.first_row + first + row, tile.first_column));
    }
  }
}

void multiply_panels(const Product& product, const Tiling& tiling, const float* packed, const Tile& tile, float* sums) {
  float* staged = sums + tiling.n * tiling.sums_stride();
  const auto sweep = tiling.bf16_pairs ? sweep_panels<true> : sweep_panels<false>;
  for (int64_t k = 0; k < product.k(); k += tiling.k) {
    for (int64_t column = 0; column < tile.columns; column += kTileRows) {
      for (int i = 0; i < kTileRows; ++i) {
        const int64_t row = row_of_b(product, tile, {column, k}, i);
        stage(product, tiling, product.b.address(row), RowScales::of_b(product, row), k,
              staged + i * tiling.staged_stride());
      }
      sweep(product, tiling, packed, tile, {column, k}, staged, sums + column * tiling.sums_stride());
    }
  }
  write_tile(product, tiling, tile, sums, staged);
}

}  // namespace
}  // namespace tilewright::gemm::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::gemm::simd {

HWY_EXPORT(pack_panels);
HWY_EXPORT(multiply_panels);

Form panel_form() { return {HWY_DYNAMIC_DISPATCH(pack_panels), HWY_DYNAMIC_DISPATCH(multiply_panels)}; }

}  // namespace tilewright::gemm::simd
#endif
