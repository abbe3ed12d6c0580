#pragma once

#include <bit>
#include <cstdint>

#include "core/tensor.h"
#include "plan/call.h"
#include "support/arithmetic.h"

// What CpuGemm and its two forms share.
namespace tilewright::gemm::simd {

// Which row of a tensor each row of a GEMM is: those from `first` on, or the entries of a list from there.
struct RowMap {
  const int32_t* list = nullptr;
  int64_t first = 0;
  int divisor = 1;  // of the list's entries

  int64_t operator()(int64_t row) const { return list == nullptr ? first + row : list[first + row] / divisor; }
};

// One GEMM of `m` rows, with tensors as ops/gemm/operands.h describes them.
struct Args {
  int64_t m;
  Tensor a, b, out;
  Tensor a_scales, b_scales;  // FP8 only
  int block;
  RowMap a_rows, out_rows;

  int64_t n() const { return b.shape[0]; }
  int64_t k() const { return a.shape[1]; }
  bool scaled() const { return is_fp8(a.dtype); }
  const std::byte* a_row(int64_t row) const { return a.address(a_rows(row)); }
  std::byte* out_at(int64_t row, int64_t column) const { return out.address(out_rows(row), column); }

  Args rows(int64_t first, int64_t count) const {
    Args part = *this;
    part.m = count;
    part.a_rows.first += first;
    part.out_rows.first += first;
    return part;
  }
};

// An operand as a matrix: itself, or the one of `expert` if it has one for each. Empty if the call lacks it.
inline Tensor matrix_of(const Call& call, int operand, int64_t expert = 0) {
  if (call.operands[operand] == nullptr) return {};
  const Tensor& all = call[operand];
  if (all.rank == 2) return all;
  return {all.address(expert), all.dtype, 2, {all.shape[1], all.shape[2]}, {all.strides[1], all.strides[2]}};
}

// The scales of one row, by the column of the matrix that they apply to.
class RowScales {
 public:
  RowScales(const Args& args, const Tensor& scales, int64_t row)
      : first_(scales.as<float>() + row * scales.strides[0]), stride_(scales.strides[1]), shift_(shift_of(args)) {}

  static RowScales of_a(const Args& args, int64_t row) { return {args, args.a_scales, args.a_rows(row)}; }
  static RowScales of_b(const Args& args, int64_t row) { return {args, args.b_scales, row >> shift_of(args)}; }

  float at(int64_t column) const { return first_[(column >> shift_) * stride_]; }

 private:
  static int shift_of(const Args& args) { return std::countr_zero(static_cast<unsigned>(args.block)); }

  const float* first_;
  int64_t stride_;
  int shift_;
};

// Two vectors of the widest instruction set. Packed matrices are padded to a multiple of it in both directions.
constexpr int64_t kPackUnit = 32;
// The most rows of b in a register tile; every other count divides it.
constexpr int64_t kMaxTileRows = 12;
// The stream form reads this many rows of b at once.
constexpr int kStreams = 4;

struct Tiling {
  int64_t m, n, k;
  bool bf16_pairs;

  // Not powers of two, which would put every row into the same cache sets.
  int64_t acc_stride() const { return m + 16; }
  int64_t staged_stride() const { return k + 16; }
  int64_t scratch_floats() const { return n * acc_stride() + kPackUnit * staged_stride(); }
};

// A task's part of out, at most Tiling::m by Tiling::n. In the stream form it may be as wide as the scratch can hold.
struct Tile {
  int64_t first_row, rows, first_column, columns;
};

// One way to multiply. Both first copy a into an order of their own, upcast and scaled, and then read b in place.
// `scratch` has Tiling::scratch_floats().
struct Form {
  // Packs kPackUnit rows from `first_row`, or as many as there are.
  void (*pack)(const Args&, const Tiling&, int64_t first_row, float* packed, float* scratch);
  void (*multiply)(const Args&, const Tiling&, const float* packed, const Tile&, float* scratch);
};

// For few rows: dot products along k, with b upcast in registers as it streams from memory.
Form stream_form(DType type);
// For many rows: outer products of panels of a with a few upcast rows of b.
Form panel_form(DType type);

}  // namespace tilewright::gemm::simd
