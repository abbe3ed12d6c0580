#include "ops/gemm/matrix/config.h"

#include <algorithm>

#include "ops/common/occupancy.h"

namespace tilewright::gemm {
namespace {

int stages_bytes(const MatrixParams& params, DType shared_dtype, const Shape& shape, int alternating_threads = 0) {
  const tw::GemmStageLayout stage{
      params.tile_m,      params.tile_n, params.tile_k, size_of(shared_dtype), shape.scaled() ? shape.block : 0,
      alternating_threads};
  return params.stages * stage.bytes();
}

MatrixLayout::Widening widening_of(const MatrixParams& params, const Shape& shape, const Target& target) {
  using enum MatrixLayout::Widening;
  if (!shape.scaled() || (target.has(Feature::fp8_mma) && shape.dtype == target.fp8_format)) return none;
  if (shape.dtype == DType::e4m3fn && target.has(Feature::fp8_conversion)) return by_instruction;
  // More than two stages are of use only to asynchronous copies.
  constexpr int kMinRows = 64;
  const bool early = params.tile_m >= kMinRows && params.stages <= 2 &&
                     stages_bytes(params, DType::fp16, shape) <= target.shared_bytes;
  return early ? while_copying : in_registers;
}

// Sums, scales, two slices of operands, a pointer for each row that the thread copies, and the copies that wait in
// registers.
int estimated_registers(const MatrixLayout& layout, const Shape& shape) {
  constexpr int kOperandRegisters = 4;
  constexpr int kThreadsPerRow = 8;
  constexpr int kOthers = 32;
  const int operands = 2 * layout.wave_rows() / tw::kFragment * kOperandRegisters;
  const int pointers = 2 * layout.rows() * kThreadsPerRow / layout.threads;
  // Narrow loads each take a register until they are joined.
  const int words = layout.rows() * layout.tile_k * size_of(shape.dtype) / std::min(shape.align, 4) / layout.threads;
  // Waves that alternate finish the unscaled sums of half their rows at a time.
  const int sums = layout.alternates && shape.scaled() ? layout.sums * 3 / 4 : layout.sums;
  // Four lanes share each row's scale.
  const int row_scales = layout.tile_m / layout.waves_m * 4 * layout.waves() / layout.threads;
  const int scales = shape.scaled() ? (row_scales + 1) * std::max(layout.tile_k / shape.block, 1) : 0;
  // The compilers widen a whole step's operands before they multiply any.
  const bool widens = layout.widening == MatrixLayout::Widening::in_registers;
  const int widened = widens ? layout.wave_rows() * layout.tile_k / 2 * layout.waves() / layout.threads : 0;
  return sums + scales + operands + widened + pointers + (layout.staged ? words : 0) + kOthers;
}

}  // namespace

MatrixParams MatrixParams::from(const Params& params) {
  const auto get = [&](const char* name) { return static_cast<int>(params.at(name)); };
  return {get("tile_m"), get("tile_n"), get("waves_m"),        get("waves_n"),
          get("tile_k"), get("stages"), get("blocks_per_unit")};
}

Params MatrixParams::params() const {
  return {{"tile_m", tile_m},
          {"tile_n", tile_n},
          {"tile_k", tile_k},
          {"waves_m", waves_m},
          {"waves_n", waves_n},
          {"stages", stages},
          {"blocks_per_unit", blocks_per_unit}};
}

MatrixLayout::MatrixLayout(const MatrixParams& params, const Shape& shape, const Target& target)
    : MatrixParams(params),
      widening(widening_of(params, shape, target)),
      shared_dtype(widening == Widening::while_copying ? DType::fp16 : shape.dtype),
      threads(waves() * target.wave_size) {
  staged =
      !target.has(Feature::async_copy) || shape.align < tw::kChunkBytes || shared_dtype != shape.dtype || stages == 1;
  // The schedule is for two slices of 64 bytes, which a shorter block of scales would cut further.
  const bool two_slices =
      tile_k * size_of(shared_dtype) == tw::kBankLineBytes && (!shape.scaled() || 2 * shape.block >= tile_k);
  alternates = target.has(Feature::wave_priority) && waves() == 8 && stages == 1 && two_slices &&
               tile_m / waves_m >= 2 * tw::kFragment;
  shared_bytes = stages_bytes(params, shared_dtype, shape, alternates ? threads : 0);
  sums = tile_m * tile_n / threads * (shape.scaled() ? 2 : 1);
  registers = estimated_registers(*this, shape);
  // A compiler spills rather than take more, unless there is a second register file.
  constexpr int kMaxRegisters = 255;
  const bool spills = registers > kMaxRegisters && !target.has(Feature::accumulator_registers);
  resident = spills ? 0 : resident_blocks({threads, shared_bytes, registers}, target);
}

}  // namespace tilewright::gemm
