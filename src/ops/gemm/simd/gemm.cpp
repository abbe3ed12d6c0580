#include "ops/gemm/simd/gemm.h"

#include <algorithm>

#include "backends/cpu/parallel.h"
#include "backends/cpu/scratch.h"
#include "core/problem.h"

namespace tilewright::gemm::simd {
namespace {

// Rows of a are packed a slab at a time, which bounds the workspace and keeps the slab in the last-level cache.
constexpr int64_t kSlabBytes = 8 << 20;

struct Buffers {
  Buffers(cpu::Scratch& scratch, const Tiling& tiling, int64_t rows, int64_t k, int threads)
      : packed(scratch.take<float>(round_up(rows, kPackUnit) * round_up(k, kPackUnit))),
        workers(scratch.take<float>(threads * tiling.scratch_floats())) {}

  float* packed;
  float* workers;
};

}  // namespace

CpuGemm::CpuGemm(const SimdConfig& config, bool deterministic, const DeviceInfo& device)
    : tiling_{config.tile_m, config.tile_n, config.tile_k, config.bf16_pairs != 0},
      stream_rows_(deterministic ? kLargestSize : config.stream_rows),
      stream_bytes_(int64_t{config.stream_kib} * 1024),
      threads_(device.compute_units) {}

int64_t CpuGemm::slab_rows(int64_t m, int64_t k) const {
  const int64_t tile_bytes = tiling_.m * std::max<int64_t>(k, 1) * static_cast<int64_t>(sizeof(float));
  return std::min(m, ceil_div(kSlabBytes, tile_bytes) * tiling_.m);
}

size_t CpuGemm::workspace_bytes(int64_t max_m, int64_t k) const {
  cpu::Scratch scratch;
  [[maybe_unused]] const Buffers buffers(scratch, tiling_, slab_rows(max_m, k), k, threads_);
  return scratch.bytes();
}

void CpuGemm::run(const Args& args, void* workspace) const {
  const int64_t rows = slab_rows(args.m, args.k());
  for (int64_t first = 0; first < args.m; first += rows) {
    run_slab(args.rows(first, std::min(rows, args.m - first)), workspace);
  }
}

// A stream takes a while to reach its speed, so tiles are few and equal: the same number for each thread.
int64_t CpuGemm::stream_columns(const Args& slab) const {
  const int64_t max_columns = tiling_.scratch_floats() / std::min(slab.m, tiling_.m) / kStreams * kStreams;
  const int64_t bytes = slab.n() * slab.k() * size_of(slab.b.dtype);
  const int64_t tiles = round_up(std::max(ceil_div(bytes, stream_bytes_), ceil_div(slab.n(), max_columns)), threads_);
  return round_up(ceil_div(slab.n(), tiles), kStreams);
}

void CpuGemm::run_slab(const Args& slab, void* workspace) const {
  const int64_t m = slab.m, n = slab.n(), k = slab.k();
  const bool streams = m <= stream_rows_;
  const Form form = streams ? stream_form(slab.a.dtype) : panel_form(slab.a.dtype);
  const int64_t columns = streams ? stream_columns(slab) : tiling_.n;
  cpu::Scratch scratch(workspace);
  const Buffers buffers(scratch, tiling_, m, k, threads_);
  const auto scratch_of = [&](int worker) { return buffers.workers + worker * tiling_.scratch_floats(); };

  cpu::parallel_tasks(threads_, ceil_div(m, kPackUnit), m * k * static_cast<int64_t>(sizeof(float)),
                      [&](int64_t task, int worker) {
                        form.pack(slab, tiling_, task * kPackUnit, buffers.packed, scratch_of(worker));
                      });

  // Consecutive tasks share their rows of a, which therefore stay in each core's cache.
  const int64_t tiles_across = ceil_div(n, columns);
  const int64_t work = n * k * std::max<int64_t>(size_of(slab.b.dtype), m / cpu::kMultiplyAddsPerByte);
  cpu::parallel_tasks(threads_, ceil_div(m, tiling_.m) * tiles_across, work, [&](int64_t task, int worker) {
    const int64_t row = task / tiles_across * tiling_.m, column = task % tiles_across * columns;
    const Tile tile{row, std::min(tiling_.m, m - row), column, std::min(columns, n - column)};
    form.multiply(slab, tiling_, buffers.packed, tile, scratch_of(worker));
  });
}

}  // namespace tilewright::gemm::simd
