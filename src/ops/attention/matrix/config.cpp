#include "ops/attention/matrix/config.h"

#include <algorithm>

#include "ops/attention/gpu/launch_cost.h"
#include "ops/common/occupancy.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr double kBarrierCycles = 60;
constexpr int kSchedulers = 4;

constexpr int kVectorRegisters = 255;

bool loads_asynchronously(const Shape& shape, const Target& target) {
  return target.has(Feature::async_copy) && shape.align == tw::kChunkBytes;
}

// Each wave of rows would widen FP8 again, so more than two are better served by widening it on its way in.
bool keeps_fp8(const Shape& shape, const MatrixParams& params, const Target& target) {
  return is_fp8(shape.kv_dtype) && loads_asynchronously(shape, target) && params.waves_rows <= 2;
}

tw::MatrixAttentionLayout layout_of(const Shape& shape, const MatrixParams& params, const Target& target) {
  return {.head_dim = shape.head_dim,
          .v_dim = shape.v_dim,
          .v_in_k = shape.v_in_k,
          .tile_rows = params.tile_rows,
          .tile_keys = params.tile_keys,
          .stages = params.stages,
          .waves_rows = params.waves_rows,
          .waves_keys = params.waves_keys,
          .waves_v = params.waves_v,
          .wave_size = target.wave_size,
          .depth_bytes = target.matrix_unit.depth_bytes,
          .strip_bytes = target.matrix_unit.strip_bytes,
          .element_bytes = keeps_fp8(shape, params, target) ? 1 : 2,
          .held_depths = 0};
}

}  // namespace

MatrixBlock::MatrixBlock(const Shape& shape, const MatrixParams& params, const Target& target)
    : shape_(shape),
      target_(target),
      layout_(layout_of(shape, params, target)),
      staged_(!loads_asynchronously(shape, target) || layout_.element_bytes != size_of(shape.kv_dtype)),
      working_registers_(count_working_registers()) {
  const int room = max_registers() - target_.register_margin - working_registers_;
  layout_.held_depths = std::clamp(room / registers_per_depth(), 0, layout_.depths_each());
}

// All but the queries. The fixed part is what the compilers were seen to need for addresses and operands.
int MatrixBlock::count_working_registers() const {
  constexpr int kFixed = 40;
  const int sums = layout_.rows_each() * (layout_.keys_each() + layout_.columns_each()) / layout_.wave_size;
  // Four lanes share a row, and each has its level, its sum and the ends of its mask.
  const int rows = layout_.rows_each() * 4 / layout_.wave_size * (shape_.alibi ? 6 : 4);
  const int entries = layout_.copy_passes() * (1 + size_of(shape_.index_dtype) / 4);
  // Narrow loads each take a register until they are joined.
  const int copies = staged_ ? layout_.tile_keys * shape_.key_bytes() / std::min(shape_.align, 4) / threads() : 0;
  // ALiBi keeps each key's distance.
  const int distances = shape_.alibi ? layout_.rows_each() * layout_.keys_each() / layout_.wave_size : 0;
  // FP8 that is widened as it is used is held in both forms.
  const int widened = layout_.element_bytes == 1 ? 8 : 0;
  // Upcasting it in software beside 64-bit entries was seen to take this many more.
  const bool by_instruction = shape_.kv_dtype == DType::e4m3fn && target_.has(Feature::fp8_conversion);
  const int crowding = layout_.element_bytes == 1 && !by_instruction && shape_.index_dtype == DType::int64 ? 64 : 0;
  return kFixed + sums + rows + entries + copies + distances + widened + crowding;
}

// CDNA has as many registers again, but only the matrix unit can work on them, and copying costs more than they save.
int MatrixBlock::max_registers() const { return std::min(kVectorRegisters, target_.unit.registers / threads()); }

// The compiler is held to this.
int MatrixBlock::resident() const {
  constexpr int kMaxBlocks = 4;
  const BlockNeeds needs{threads(), layout_.shared_bytes(),
                         std::min(registers() + target_.register_margin, max_registers())};
  return std::min(resident_blocks(needs, target_), kMaxBlocks);
}

// The matrix unit, shared memory and the other instructions overlap only as far as there are waves to take turns.
double MatrixBlock::busy_cycles_per_step(int blocks) const {
  const tw::MatrixAttentionLayout& block = layout_;
  const double scores = block.tile_rows * block.tile_keys;
  const double k_bytes = block.depths_each() * block.waves_v * block.depth_bytes;
  const double v_bytes = block.strips_each() * block.waves_v * block.strip_bytes;
  const double read_bytes = block.waves_rows * block.tile_keys * (k_bytes + v_bytes);
  const double multiplying = scores * (k_bytes + v_bytes) / block.element_bytes / target_.rates.mma;
  const double own_bytes = block.parked_bytes_each() + block.score_bytes_each() * block.waves_v;
  const double moving =
      (read_bytes + block.k_bytes() + block.v_bytes() + block.waves() * own_bytes) / target_.rates.shared_bytes;
  const double widening = block.element_bytes == 1 ? 3 * read_bytes : 0;
  const double per_thread = 40 + 40 * block.copy_passes() + 3 * block.rows_each();
  const double rest =
      (kSoftmaxInstructions * scores * block.waves_v + widening + per_thread * threads()) / kLaneInstructionsPerCycle;

  const double waves = static_cast<double>(blocks * block.waves()) / kSchedulers;
  const double longest = std::max({multiplying, moving, rest});
  const double barriers = kBarrierCycles * (block.v_in_k && block.waves_v == 1 && block.stages > 1 ? 1 : 2) / blocks;
  // Barriers keep the waves of one block at the same work.
  const double overlap = 1 + std::min(blocks == 1 ? waves / 2 : waves, 4.0);
  return (longest + (multiplying + moving + rest - longest) / overlap) / std::min(waves, 1.0) + barriers;
}

double MatrixBlock::cycles_per_step(int blocks, double from_memory) const {
  const double tiles_in_flight = staged_ ? 1 : layout_.stages - (layout_.v_in_k ? 1 : 0.5);
  // A small batch can't count on more than two blocks.
  const double waiting = load_latency(from_memory) / (std::min(blocks, 2) * std::max(tiles_in_flight, 0.25));
  return overlapped(busy_cycles_per_step(blocks), waiting,
                    loading_cycles(layout_.tile_keys * shape_.key_bytes(), from_memory, target_));
}

double MatrixBlock::cycles_per_key(double from_memory) const {
  return cycles_per_step(std::max(resident(), 1), from_memory) / layout_.tile_keys;
}

double MatrixBlock::launch_cycles() const {
  return attention::launch_cycles(
      shape_, {layout_.tile_rows, layout_.tile_keys, std::max(resident(), 1)}, target_,
      [this](int blocks, double from_memory) { return cycles_per_step(blocks, from_memory); });
}

}  // namespace tilewright::attention
