#include "ops/gemm/simd/gemm.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/machine.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scratch.h"
#include "core/problem.h"

namespace tilewright::gemm::simd {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// Rows of a are packed a slab at a time, which bounds the workspace and keeps the slab in the last-level cache.
constexpr int64_t kSlabBytes = 8 << 20;
// A GEMM is small if it streams and its packed rows fit into this much of a core's cache. Each thread then packs them
// for itself, which takes less time than to wait for another and fetch its copy.
constexpr int64_t kSmallBytes = 512 << 10;
// Up to these many rows, dot products beat quads that are partly empty.
constexpr int64_t kPairedDotRows = 2, kUpcastDotRows = 3;

bool multiplies_pairs(const SimdConfig& config, const Shape& shape) {
  return config.bf16_pairs != 0 && !shape.deterministic && (!shape.scaled() || cpu::has_fp8_lookup());
}

int64_t work_of(const Args& args) {
  return args.weight_bytes() * std::max<int64_t>(1, args.m / (cpu::kMultiplyAddsPerByte * size_of(args.a.dtype)));
}

}  // namespace

// One thread's part of the workspace.
struct CpuGemm::Worker {
  Worker(cpu::Scratch& memory, const Tiling& tiling)
      : packed_group(memory.take<int32_t>(1)),
        sums(memory.take<float>(tiling.sums_floats())),
        up_sums(memory.take<float>(tiling.sums_floats())),
        scratch(memory.take<float>(tiling.scratch_floats())) {}

  int32_t* packed_group;  // the small group whose rows it has packed
  float *sums, *up_sums, *scratch;
};

class CpuGemm::Buffers {
 public:
  Buffers(cpu::Scratch& memory, const CpuGemm& gemm, int64_t max_m, int64_t k, int groups)
      : tiling_(gemm.tiling_),
        worker_bytes_(worker_bytes(tiling_)),
        small_floats_(round_up(std::min(max_m, gemm.max_small_rows(k)), kMaxStreamRowUnit) *
                      packed_row_floats(gemm.b_format_, k)),
        small_groups_(memory.take<int32_t>(groups)),
        workers_(memory.take<std::byte>(gemm.threads_ * worker_bytes_)),
        packed_(
            memory.take<float>(std::max(gemm.threads_ * small_floats_, round_up(gemm.slab_rows(max_m, k), kPackUnit) *
                                                                           packed_row_floats(gemm.b_format_, k)))) {}

  int32_t* small_groups() const { return small_groups_; }
  float* packed_slab() const { return packed_; }
  float* packed_small(int worker) const { return packed_ + worker * small_floats_; }

  Worker worker(int index) const {
    cpu::Scratch memory(workers_ + index * worker_bytes_);
    return {memory, tiling_};
  }

 private:
  static int64_t worker_bytes(const Tiling& tiling) {
    cpu::Scratch memory;
    [[maybe_unused]] const Worker worker(memory, tiling);
    return static_cast<int64_t>(memory.bytes());
  }

  const Tiling& tiling_;
  int64_t worker_bytes_, small_floats_;
  int32_t* small_groups_;
  std::byte* workers_;
  float* packed_;
};

CpuGemm::CpuGemm(const SimdConfig& config, const Shape& shape, const DeviceInfo& device)
    : tiling_{config.tile_m, config.tile_n, config.tile_k, multiplies_pairs(config, shape)},
      dot_rows_(shape.deterministic  ? kLargestSize
                : tiling_.bf16_pairs ? kPairedDotRows
                                     : kUpcastDotRows),
      // Panels have no place for the scales of pairs.
      stream_rows_(shape.deterministic || (tiling_.bf16_pairs && shape.scaled()) ? kLargestSize : config.stream_rows),
      stream_bytes_(int64_t{config.stream_kib} * 1024),
      threads_(device.compute_units),
      b_format_(shape.b_format),
      pow2_(shape.pow2),
      has_lone_row_form_(b_format_.element == tw::Element::int4 && tw::as_packed(b_format_).group >= tw::kPackedStep &&
                         !tiling_.bf16_pairs && !shape.deterministic) {}

Args CpuGemm::args_for(const Groups& groups, int group) const {
  Args args = groups.args(group);
  args.b_format = b_format_;
  args.pow2 = pow2_;
  return args;
}

Form CpuGemm::form_for(const Args& args) const {
  if (args.m == 1 && has_lone_row_form_) return packed_lone_row_form();
  if (b_format_.is_packed()) return (streams(args.m) ? packed_stream_form : packed_strip_form)(tiling_.bf16_pairs);
  if (args.m <= dot_rows_) return dot_form(args.a.dtype, tiling_.bf16_pairs);
  return streams(args.m) ? quad_form(args.a.dtype, tiling_.bf16_pairs) : panel_form(args.a.dtype);
}

int64_t CpuGemm::max_small_rows(int64_t k) const {
  return std::min({stream_rows_, tiling_.m, kSmallBytes / (std::max<int64_t>(k, 1) * kFloatBytes)});
}

int64_t CpuGemm::slab_rows(int64_t m, int64_t k) const {
  const int64_t tile_bytes = tiling_.m * std::max<int64_t>(k, 1) * kFloatBytes;
  return std::min(m, ceil_div(kSlabBytes, tile_bytes) * tiling_.m);
}

size_t CpuGemm::workspace_bytes(int64_t max_m, int64_t k, int groups) const {
  cpu::Scratch memory;
  [[maybe_unused]] const Buffers buffers(memory, *this, max_m, k, groups);
  return memory.bytes();
}

void CpuGemm::run(const Args& args, void* workspace) const {
  run(GroupsOf(1, [&](int) { return args.m; }, [&](int) { return args; }), workspace);
}

void CpuGemm::run(const Groups& groups, void* workspace) const {
  int largest = 0;
  for (int group = 1; group < groups.count(); ++group) {
    if (groups.rows(group) > groups.rows(largest)) largest = group;
  }
  if (groups.rows(largest) <= 0) return;
  const int64_t k = groups.args(largest).k();
  cpu::Scratch memory(workspace);
  const Buffers buffers(memory, *this, groups.rows(largest), k, groups.count());

  const int64_t small_rows = max_small_rows(k);
  size_t small = 0;
  for (int group = 0; group < groups.count(); ++group) {
    const int64_t m = groups.rows(group);
    if (m <= small_rows) {
      if (m > 0) buffers.small_groups()[small++] = group;
      continue;
    }
    const Args args = args_for(groups, group);
    const int64_t rows = slab_rows(m, k);
    for (int64_t first = 0; first < m; first += rows) run_slab(args.rows(first, std::min(rows, m - first)), buffers);
  }
  if (small > 0) run_small(groups, {buffers.small_groups(), small}, buffers);
}

// A stream takes a while to reach its speed, so tiles are few and equal: the same number for each thread.
int64_t CpuGemm::stream_columns(const Args& args, int64_t groups) const {
  const int64_t unit = args.quantizes() ? args.block : form_for(args).column_unit;
  const int64_t rows = std::min(round_up(args.m, kMaxStreamRowUnit), tiling_.m);
  const int64_t max_columns = tiling_.sums_floats() / rows / kColumnUnit * kColumnUnit;
  const int64_t min_tiles =
      std::max(ceil_div(args.weight_bytes(), stream_bytes_), ceil_div(args.n(), max_columns / unit * unit));
  return round_up(ceil_div(args.n(), round_up(min_tiles, ceil_div(threads_, groups))), unit);
}

void CpuGemm::run_small(const Groups& groups, std::span<const int32_t> small, const Buffers& buffers) const {
  const Args largest = groups.args(std::ranges::max(small, {}, [&](int group) { return groups.rows(group); }));
  const int64_t count = std::ssize(small), n = largest.n();
  const int64_t columns = stream_columns(largest, count), tiles_across = ceil_div(n, columns);
  for (int index = 0; index < threads_; ++index) *buffers.worker(index).packed_group = -1;

  cpu::parallel_tasks(threads_, count * tiles_across, count * work_of(largest), [&](int64_t task, int index) {
    const int32_t group = small[task / tiles_across];
    const Args args = args_for(groups, group);
    const Form form = form_for(args);
    const Worker worker = buffers.worker(index);
    float* packed = buffers.packed_small(index);
    if (std::exchange(*worker.packed_group, group) != group) {
      for (int64_t row = 0; row < args.m; row += kPackUnit) form.pack(args, tiling_, row, packed, worker.scratch);
    }
    const int64_t column = task % tiles_across * columns;
    run_tile(args, form, packed, {0, args.m, column, std::min(columns, n - column)}, worker);
  });
}

void CpuGemm::run_slab(const Args& slab, const Buffers& buffers) const {
  const int64_t m = slab.m, n = slab.n();
  const Form form = form_for(slab);
  cpu::parallel_tasks(threads_, ceil_div(m, kPackUnit), m * slab.k() * kFloatBytes, [&](int64_t task, int index) {
    form.pack(slab, tiling_, task * kPackUnit, buffers.packed_slab(), buffers.worker(index).scratch);
  });

  const int64_t columns =
      streams(m) ? stream_columns(slab, 1) : round_up(tiling_.n, slab.quantizes() ? slab.block : form.column_unit);
  // Consecutive tasks share their rows of a, which therefore stay in each core's cache.
  const int64_t tiles_across = ceil_div(n, columns);
  cpu::parallel_tasks(threads_, ceil_div(m, tiling_.m) * tiles_across, work_of(slab), [&](int64_t task, int index) {
    const int64_t row = task / tiles_across * tiling_.m, column = task % tiles_across * columns;
    const Tile tile{row, std::min(tiling_.m, m - row), column, std::min(columns, n - column)};
    run_tile(slab, form, buffers.packed_slab(), tile, buffers.worker(index));
  });
}

void CpuGemm::run_tile(const Args& args, const Form& form, const float* packed, const Tile& tile,
                       const Worker& worker) const {
  form.multiply(args, tiling_, packed, tile, worker.sums, worker.scratch);
  if (args.act) form.multiply(args.with_up_as_b(), tiling_, packed, tile, worker.up_sums, worker.scratch);
  write_tile(args, tile, worker.sums, worker.up_sums);
}

}  // namespace tilewright::gemm::simd
