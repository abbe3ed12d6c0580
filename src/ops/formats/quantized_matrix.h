#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/tensor.h"
#include "templates/formats/packed_layout.h"

// A matrix of any format in host memory, for the reference, the loader and the CPU's `repack`.
namespace tilewright::formats {

// Row by row, as most checkpoints have it. The tensors that the format lacks are empty, and all have two dimensions.
struct QuantizedMatrix {
  tw::Format format;
  int64_t k;
  Tensor values;      // [n, k]; with 4 bits, uint8 [n, ceil(k / 2)], where an even column is the low nibble
  Tensor scales;      // an entry for each tensor, row, group or block; uint8 is UE8M0
  Tensor zeros;       // uint8, shaped as the scales
  Tensor row_scales;  // fp32 [n, 1]

  int64_t rows() const { return values.shape[0]; }
  // The row of `scales` that applies, and how many adjacent values of a row share an entry.
  int64_t scale_row(int64_t row) const;
  int64_t scale_span() const { return format.group != 0 ? format.group : k; }
};

// As a GEMM takes 4-bit weights.
struct PackedMatrix {
  tw::PackedLayout layout;
  DType dtype;    // the 16-bit one
  Tensor panels;  // uint8 [ceil(n / 16), panel_bytes]
};

inline tw::PackedLayout packed_layout(const tw::Format& format, int64_t k) {
  return {tw::as_packed(format), static_cast<int>(k)};
}

// The type of a tensor of the format's scales, where `dtype` is the 16-bit one.
DType scale_dtype(const tw::Format& format, DType dtype);
// As load_value, but uint8 is UE8M0.
double scale_value(DType type, const std::byte* scale);

// The exact values of a row. `out` has K of them.
void dequantize_row(const QuantizedMatrix& matrix, int64_t row, std::span<double> out);
void dequantize_row(const PackedMatrix& matrix, int64_t row, std::span<double> out);

// Writes all the bytes of one panel. The scales must be of scale_dtype.
void pack_panel(const QuantizedMatrix& matrix, int64_t panel, std::byte* to);

}  // namespace tilewright::formats
