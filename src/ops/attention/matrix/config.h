#pragma once

#include <optional>
#include <string>

#include "ops/attention/shape.h"
#include "plan/kernel.h"
#include "templates/attention/matrix/layout.h"

namespace tilewright::attention {

// The parameters of the matrix tier.
struct MatrixParams {
  int tile_rows, tile_keys, stages;
  int waves_rows, waves_keys, waves_v;
};

// One block of the matrix tier: what follows from its parameters, and a model of its speed.
class MatrixBlock {
 public:
  // Each wave must have a fragment of rows and of keys.
  MatrixBlock(const Shape& shape, const MatrixParams& params, const Target& target);

  const tw::MatrixAttentionLayout& layout() const { return layout_; }
  int threads() const { return layout_.waves() * layout_.wave_size; }
  // Estimated, for one thread.
  int registers() const { return working_registers_ + layout_.held_depths * registers_per_depth(); }
  int max_registers() const;
  bool might_spill() const { return registers() + target_.register_margin > max_registers(); }
  // On one compute unit; 0 if the block doesn't fit.
  int resident() const;

  // The cycles that a full compute unit spends on a key of one block, of whose bytes `from_memory` miss the L2 cache.
  double cycles_per_key(double from_memory) const;
  // For the shape's whole batch.
  double launch_cycles() const;

 private:
  int registers_per_depth() const { return layout_.query_bytes_per_depth() / 4 / layout_.wave_size; }
  int count_working_registers() const;
  double busy_cycles_per_step(int blocks) const;
  double cycles_per_step(int blocks, double from_memory) const;

  const Shape& shape_;
  const Target& target_;
  tw::MatrixAttentionLayout layout_;
  bool staged_;  // copies pass through registers
  int working_registers_;
};

}  // namespace tilewright::attention
