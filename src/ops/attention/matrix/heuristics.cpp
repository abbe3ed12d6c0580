#include <algorithm>
#include <limits>

#include "core/matrix_arithmetic.h"
#include "ops/attention/gpu/heuristics.h"
#include "ops/attention/matrix/config.h"
#include "ops/common/occupancy.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

using tw::kFragment;

// The registers and the speed of one block. Each of its waves must have a fragment of rows and of keys.
class BlockModel {
 public:
  BlockModel(const Shape& shape, const MatrixConfig& config, const Target& target) : shape_(shape), target_(target) {
    const bool aligned = shape.align == tw::kChunkBytes;
    const bool async_copy = target.has(Feature::async_copy) && aligned;
    // Each wave of rows would upcast FP8 again, so more than two are better served by upcasting it on its way in. So
    // is a V that only 16 bits make long enough for CDNA's strips.
    const int all_strips_bytes = target.matrix_unit.strip_bytes * config.waves_v;
    const bool pads_v =
        !has_ldmatrix() && 2 * round_up(shape.v_dim, all_strips_bytes) > round_up(2 * shape.v_dim, all_strips_bytes);
    const bool keeps_fp8 = is_fp8(shape.kv_dtype) && aligned && config.waves_rows <= 2 && !pads_v;
    const bool upcasts_on_the_way = is_fp8(shape.kv_dtype) && !keeps_fp8;
    layout_ = {.head_dim = shape.head_dim,
               .v_dim = shape.v_dim,
               .v_in_k = shape.v_in_k,
               .tile_rows = config.tile_rows,
               .tile_keys = config.tile_keys,
               .stages = config.stages,
               .waves_rows = config.waves_rows,
               .waves_keys = config.waves_keys,
               .waves_v = config.waves_v,
               .wave_size = target.wave_size,
               .depth_bytes = target.matrix_unit.depth_bytes,
               .strip_bytes = target.matrix_unit.strip_bytes,
               .operand_bytes = target.matrix_unit.operand_bytes,
               .lanes_per_row = target.matrix_unit.lanes_per_row,
               .read_banks = target.banks.for_reads,
               .element_bytes = keeps_fp8 ? 1 : 2,
               .cache_bytes = size_of(shape.kv_dtype),
               .lands_fp8 = async_copy && upcasts_on_the_way};
    // Likewise for the transposition of V, where no load does it. An operand of more than four keys would then take as
    // many moves as it now takes permutes.
    layout_.transposes_v = !has_ldmatrix() && keys_in_a_lane() == layout_.kTransposedRows && config.waves_rows > 1 &&
                           !keeps_fp8 && !shape.v_in_k && config.tile_keys >= layout_.waves() * layout_.kTransposedRows;
    staged_ = !async_copy || upcasts_on_the_way;
    hold_queries();
    if (layout_.lands_fp8 && layout_.shared_bytes() > target.shared_bytes) {
      layout_.lands_fp8 = false;
      hold_queries();
    }
  }

  const tw::attention::MatrixLayout& layout() const { return layout_; }
  // Estimated, for one thread.
  int registers() const { return registers_; }
  // CDNA has as many registers again, but only the matrix unit can use them, and copying costs more than they save.
  int max_registers() const { return std::min(kVectorRegisters, target_.unit.registers / layout_.threads()); }
  bool might_spill() const {
    // ptxas reads another V wave's part of S all at once, as does gfx950's newer LLVM. The margin covers only so much.
    constexpr int kCoveredScores = 16;
    const bool reads_at_once = has_ldmatrix() || target_.has(Feature::deep_mma);
    const int partial_scores = reads_at_once ? layout_.score_bytes_each() / kRegisterBytes / layout_.wave_size : 0;
    return registers_ + std::max(partial_scores - kCoveredScores, 0) + target_.register_margin > max_registers();
  }

  bool is_crowded() const { return crowded_; }

  // On one SM or CU; 0 if the block doesn't fit. The compiler is held to this.
  int resident() const {
    const int registers = std::min(registers_ + target_.register_margin, max_registers());
    return std::min(resident_blocks({layout_.threads(), layout_.shared_bytes(), registers}, target_), kMaxResident);
  }

  // A StepCycles.
  double step_cycles(int blocks, double from_memory) const {
    constexpr int kBlocksInASmallBatch = 2;
    constexpr double kMinTilesInFlight = 0.25;
    const double in_flight = staged_ ? 1 : std::max(tiles_in_flight(layout_.stages, layout_.v_in_k), kMinTilesInFlight);
    const double waiting = load_latency(from_memory, target_) / (std::min(blocks, kBlocksInASmallBatch) * in_flight);
    const int bytes = layout_.tile_keys * shape_.key_bytes();
    // A lone block with one staged copy asks for a tile only once the whole of the last has arrived.
    const double arriving = staged_ && layout_.v_in_k && blocks == 1 ? bytes / target_.rates.cache_bytes : 0;
    return overlapped(busy_cycles(blocks), waiting + arriving, loading_cycles(bytes, from_memory, target_));
  }

 private:
  static constexpr int kVectorRegisters = 255;
  static constexpr int kRegisterBytes = 4;
  static constexpr int kMaxResident = 4;

  bool has_ldmatrix() const { return target_.has(Feature::async_copy); }

  // Of the V that one instruction takes, where a lane transposes it.
  int keys_in_a_lane() const {
    const int joined = target_.has(Feature::deep_mma) ? 2 : 1;
    return kFragment * kFragment / target_.wave_size * operand_copies(target_.matrix_unit) * joined;
  }

  // A deterministic row's bits follow from the config, which the size of a page must therefore not change.
  int modelled_runs() const { return shape_.deterministic ? 0 : wave_runs(shape_, layout_, target_); }

  // Q takes the registers that are left. With ldmatrix it keeps whole depths together.
  void hold_queries() {
    constexpr int kReadAheadRegisters = 12;
    const int operand_registers = layout_.operand_bytes / kRegisterBytes;
    const int others = registers_without_q();
    const int room = (max_registers() - target_.register_margin - others) / operand_registers;
    const int granule = has_ldmatrix() ? layout_.operands_per_depth() : 1;
    layout_.held_operands = std::clamp(room / granule * granule, 0, layout_.query_operands());
    registers_ = others + layout_.held_operands * operand_registers;
    if (has_ldmatrix()) return;
    crowded_ = registers_ + kReadAheadRegisters + target_.register_margin > max_registers();
    if (!crowded_) registers_ += kReadAheadRegisters;
  }

  // For addresses and operands, and for the rows that are being looked up.
  int overhead_registers() const {
    constexpr int kWithOneLoop = 40, kWithUnmaskedLoop = 21;
    constexpr int kSkipping = 8;       // a wave of 16 rows branches around its work if it has none
    constexpr int kPassAddresses = 3;  // of K and V in a buffer, and in shared memory
    const int passes = layout_.copy_passes();
    // A ListedRows also holds two positions, and from K's copy to V's the row's page and slot.
    const int listing = !shape_.is_sparse() ? 0 : shape_.v_in_k ? 2 : 4;
    const int entry = size_of(shape_.index_dtype) / kRegisterBytes + listing;
    if (has_ldmatrix()) return kWithOneLoop + passes * (1 + entry);
    const int runs = modelled_runs();
    const int skipping = layout_.waves_rows > 1 && layout_.rows_each() == kFragment ? kSkipping : 0;
    return kWithUnmaskedLoop + skipping + passes * kPassAddresses + (runs != 0 ? runs * entry : passes * (1 + entry));
  }

  // The constants are what the compilers were seen to need.
  int registers_without_q() const {
    // The running maximum and sum, and the ends of the mask unless the unmasked steps have their own loop.
    const int row_state = has_ldmatrix() ? 4 : 2;
    constexpr int kAlibiRowState = 2;
    constexpr int kUpcastOperands = 8;  // FP8 that is upcast as it is used is held in both forms
    constexpr int kSoftwareUpcastWithInt64Index = 64;
    const tw::attention::MatrixLayout& block = layout_;
    const int accumulators = block.rows_each() * (block.keys_each() + block.columns_each()) / block.wave_size;
    const int rows =
        block.rows_each() * block.lanes_per_row / block.wave_size * (row_state + (shape_.alibi ? kAlibiRowState : 0));
    // Narrow loads each take a register until they are joined.
    const int load_bytes = std::min(shape_.align, kRegisterBytes);
    // Without ldmatrix there is little else to spare, so padding counts, and so does the piece that is being upcast.
    const int staged_bytes = has_ldmatrix() ? block.tile_keys * shape_.key_bytes() / block.threads()
                                            : block.staged_bytes(false) + block.staged_bytes(true) +
                                                  (block.cache_bytes < block.element_bytes ? tw::kChunkBytes : 0);
    const int copies = block.lands_fp8 ? kUpcastOperands : staged_ ? staged_bytes / load_bytes : 0;
    // ALiBi keeps each key's distance.
    const int distances = shape_.alibi ? block.rows_each() * block.keys_each() / block.wave_size : 0;
    const bool is_slow_upcast = !has_fp8_upcast(shape_, target_) && shape_.index_dtype == DType::int64;
    const int upcast =
        block.element_bytes == 1 ? kUpcastOperands + (is_slow_upcast ? kSoftwareUpcastWithInt64Index : 0) : 0;
    // The overhead covers a strip and two operands of four keys.
    constexpr int kRegistersForAKey = 4;
    const int more_keys = has_ldmatrix() ? 0 : keys_in_a_lane() - block.kTransposedRows;
    constexpr int kMinWithAList = 32;
    const int strip = std::max(kRegistersForAKey * more_keys, more_keys > 0 && shape_.is_sparse() ? kMinWithAList : 0);
    // The flags of a caller's mask are loaded together, each by an address of its own.
    constexpr int kForAFlag = 2, kForAMask = 8;
    const int flags =
        shape_.token_mask ? kForAMask + kForAFlag * block.rows_each() * block.keys_each() / block.wave_size : 0;
    // A row's address is worked out in both the cache and the new keys.
    constexpr int kForANewRow = 2, kForNewKeys = 8;
    const int new_rows = shape_.new_keys ? kForNewKeys + kForANewRow * block.copy_passes() : 0;
    return overhead_registers() + flags + new_rows + strip + accumulators + rows + copies + distances + upcast;
  }

  // What a step takes of each thread besides its scores: for the loop, for each row that it copies, and for each row of
  // its wave. CDNA leaves the loop and whole pages to the scalar unit.
  double thread_instructions() const {
    struct Costs {
      double loop, copy_pass, row;
    };
    constexpr Costs kAsynchronous{40, 40, 3}, kGathered{10, 15, 0.5}, kPaged{10, 1, 0.5};
    const Costs costs = has_ldmatrix() ? kAsynchronous : modelled_runs() == 0 ? kGathered : kPaged;
    return costs.loop + costs.copy_pass * layout_.copy_passes() + costs.row * layout_.rows_each();
  }

  // The instructions, of one lane, that upcast and transpose a tile, of which the waves read so many bytes.
  double converting(double read_bytes) const {
    constexpr double kUpcastThroughFp16 = 3, kUpcastThroughFp32 = 1, kTranspose = 0.25;  // for each byte
    const tw::attention::MatrixLayout& block = layout_;
    const double upcast = has_fp8_upcast(shape_, target_) && !has_ldmatrix() ? kUpcastThroughFp32 : kUpcastThroughFp16;
    const double upcast_bytes = block.element_bytes == 1 ? read_bytes : block.tile_keys * shape_.key_bytes();
    const double transposed_bytes = block.tile_keys * block.strips() * block.strip_bytes *
                                    (block.transposes_v ? 1 : block.waves_rows * operand_copies(target_.matrix_unit));
    return (block.cache_bytes == 1 ? upcast * upcast_bytes : 0) + (has_ldmatrix() ? 0 : kTranspose * transposed_bytes);
  }

  // The matrix unit, shared memory and the other instructions overlap only as far as a scheduler has waves.
  double busy_cycles(int blocks) const {
    constexpr double kBarrierCycles = 60;
    constexpr double kSchedulers = 4;
    constexpr double kMaxUsefulWaves = 4;  // on a scheduler
    const tw::attention::MatrixLayout& block = layout_;
    const double scores = block.tile_rows * block.tile_keys;
    const double row_bytes =
        (block.depths_each() * block.depth_bytes + block.strips_each() * block.strip_bytes) * block.waves_v;
    const double read_bytes = block.waves_rows * block.tile_keys * row_bytes * operand_copies(target_.matrix_unit);
    const double mma = scores * row_bytes / block.element_bytes / target_.rates.mma;
    const double own_bytes = block.shared_q_bytes_each() + block.score_bytes_each() * block.waves_v;
    const double landing_bytes = 2 * (block.landing_bytes(false) + block.landing_bytes(true));
    const double shared = (read_bytes + block.k_bytes() + block.v_bytes() + landing_bytes + block.waves() * own_bytes) /
                          target_.rates.shared_bytes;
    const double rest = (kSoftmaxInstructions * scores * block.waves_v + converting(read_bytes) +
                         thread_instructions() * block.threads()) /
                        target_.rates.vector_lanes;

    const double waves = blocks * block.waves() / kSchedulers;
    const double longest = std::max({mma, shared, rest});
    const double barriers = kBarrierCycles * (block.v_in_k && block.waves_v == 1 && block.stages > 1 ? 1 : 2) / blocks;
    // Barriers keep the waves of one block at the same work.
    const double overlap = 1 + std::min(blocks == 1 ? waves / 2 : waves, kMaxUsefulWaves);
    return (longest + (mma + shared + rest - longest) / overlap) / std::min(waves, 1.0) + barriers;
  }

  const Shape& shape_;
  const Target& target_;
  tw::attention::MatrixLayout layout_;
  bool staged_;  // copies pass through registers
  bool crowded_ = false;
  int registers_;
};

bool fills_every_wave(const MatrixConfig& config) {
  return config.tile_rows >= config.waves_rows * kFragment && config.tile_keys >= config.waves_keys * kFragment;
}

// What a default is chosen from: four or eight waves, of at most 32 rows each. RDNA may have sixteen, without which
// 64 rows of MLA would not fit its registers.
std::vector<MatrixConfig> candidates(int tile_rows, const Target& target) {
  const int max_waves = is_wmma(target.matrix_unit) && tile_rows == kFewRows ? 16 : 8;
  std::vector<MatrixConfig> all;
  for (const int waves_rows : {tile_rows / kFragment, tile_rows / kFragment / 2}) {
    for (const int waves_v : {1, 2, 4}) {
      for (const int waves_keys : {1, 2, 4}) {
        if (const int waves = waves_rows * waves_keys * waves_v; waves < 4 || waves > max_waves) continue;
        for (const int tile_keys : {16, 32, 64, 128}) {
          for (const int stages : {1, 2, 3, 4})
            all.push_back({tile_rows, tile_keys, stages, waves_rows, waves_keys, waves_v});
        }
      }
    }
  }
  std::erase_if(all, [](const MatrixConfig& config) { return !fills_every_wave(config); });
  return all;
}

// It goes by the steady state alone, so that a plan has at most one binary for each size of tile.
std::optional<MatrixConfig> fastest(const Shape& shape, int tile_rows, const Target& target) {
  // With more rows, other tiles bring most of the keys into the L2 cache.
  constexpr double kMissesAtFewRows = 0.5, kMissesAtManyRows = 0.2;
  constexpr double kWorthMoreMemory = 1.01;
  constexpr double kSpillPenalty = 100;
  const double from_memory = tile_rows < kFewRows ? 1 : tile_rows == kFewRows ? kMissesAtFewRows : kMissesAtManyRows;
  std::optional<MatrixConfig> best;
  double min = std::numeric_limits<double>::infinity();
  for (const MatrixConfig& config : candidates(tile_rows, target)) {
    const BlockModel block(shape, config, target);
    if (block.registers() > block.max_registers() || block.resident() == 0) continue;
    const double cycles_per_key =
        block.step_cycles(block.resident(), from_memory) / config.tile_keys * (block.might_spill() ? kSpillPenalty : 1);
    if (cycles_per_key * kWorthMoreMemory < min) {
      best = config;
      min = cycles_per_key;
    }
  }
  return best;
}

}  // namespace

// One tile for few rows. For more, the size of tile with which the whole launch ends first.
MatrixConfig MatrixConfig::defaults(const Shape& shape, int64_t rows, const Target& target) {
  constexpr int kMaxRows = 256;
  constexpr MatrixConfig kSmallest{kFragment, kFragment, 1, 1, 1, 4};
  const auto first = static_cast<int>(std::clamp<int64_t>(next_power_of_two(rows), kFragment, kFewRows));
  std::optional<MatrixConfig> best;
  for (int size = first; !best && size >= kFragment; size /= 2) best = fastest(shape, size, target);
  if (!best) return kSmallest;
  for (int size = 2 * kFewRows; size <= kMaxRows && size / 2 < rows; size *= 2) {
    const std::optional<MatrixConfig> larger = fastest(shape, size, target);
    if (!larger || BlockModel(shape, *larger, target).might_spill()) continue;
    if (larger->estimated_cycles(shape, target) < best->estimated_cycles(shape, target)) best = larger;
  }
  return *best;
}

std::optional<std::string> MatrixConfig::why_unsupported(const Shape& shape, const Target& target) const {
  if (!fills_every_wave(*this)) return fmt::format("a wave needs at least {0} rows and {0} keys", kFragment);
  // Somewhat past what a thread has, since a few spills can still win.
  constexpr int kTolerableSpills = 48;
  const BlockModel block(shape, *this, target);
  if (const int limit = block.max_registers() + kTolerableSpills; block.registers() > limit) {
    return fmt::format("a thread would hold {} values; the limit is {}", block.registers(), limit);
  }
  return std::nullopt;
}

double MatrixConfig::estimated_cycles(const Shape& shape, const Target& target) const {
  return launch_cycles(shape, tile(shape, target), target,
                       std::bind_front(&BlockModel::step_cycles, BlockModel(shape, *this, target)));
}

BlockTile MatrixConfig::tile(const Shape& shape, const Target& target) const {
  return {tile_rows, tile_keys, stages, std::max(BlockModel(shape, *this, target).resident(), 1)};
}

tw::attention::MatrixLayout MatrixConfig::layout(const Shape& shape, const Target& target) const {
  return BlockModel(shape, *this, target).layout();
}

bool MatrixConfig::is_crowded(const Shape& shape, const Target& target) const {
  return BlockModel(shape, *this, target).is_crowded();
}

}  // namespace tilewright::attention
