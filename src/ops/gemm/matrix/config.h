#pragma once

#include "ops/gemm/gpu/split_k.h"

namespace tilewright::gemm {

// The parameters of templates/gemm/matrix/kernel.h.
struct MatrixParams {
  int tile_m, tile_n, waves_m, waves_n;
  int tile_k = 0;
  int stages = 0;
  int blocks_per_unit = 0;

  static MatrixParams from(const Params& params);
  Params params() const;
  GpuTiling::Tile tile() const { return {tile_m, tile_n, tile_k, stages}; }
};

// What follows from those parameters for one shape and target.
struct MatrixLayout : MatrixParams {
  // Where FP8 that the matrix unit can't take becomes fp16.
  enum class Widening {
    none,
    by_instruction,  // in registers, on the cards that convert e4m3fn but have no FP8 mma.sync
    in_registers,    // by each wave that uses it, which leaves the copies asynchronous
    while_copying    // once for the block, which is less work where many waves share each operand
  };

  MatrixLayout(const MatrixParams& params, const Shape& shape, const Target& target);

  int waves() const { return waves_m * waves_n; }
  // Of a and b together, for the block and for one wave.
  int rows() const { return tile_m + tile_n; }
  int wave_rows() const { return tile_m / waves_m + tile_n / waves_n; }

  Widening widening;
  DType shared_dtype;
  bool staged;      // copies pass through registers, and so are only ever one step ahead
  bool alternates;  // the waves take turns at the matrix unit
  int threads, shared_bytes;
  int sums;       // that a thread holds
  int registers;  // of a thread; an estimate
  int resident;   // blocks on a compute unit
};

// Roughly the cycles that the workload takes.
double estimated_cycles(const MatrixLayout& layout, const Workload& workload, const DeviceInfo& device);

}  // namespace tilewright::gemm
