#include <algorithm>

#include "backends/cpu/machine.h"
#include "ops/gemm/simd/config.h"
#include "ops/gemm/simd/form.h"

namespace tilewright::gemm {
namespace {

bool prefers_pairs(const Shape& shape) {
  // The lookup takes a whole vector of FP8 at once.
  constexpr int kLookupElements = 64;
  if (shape.scaled()) return cpu::has_fp8_lookup() && shape.block >= kLookupElements;
  return shape.dtype == DType::bf16 && cpu::has_bf16_dot();
}

// Panels win once a few of them share each upcast of b, and narrower vectors make narrower panels.
int max_stream_rows(const Shape& shape, const DeviceInfo& device) {
  constexpr int kAvx512Bytes = 64;
  // Without pairs, a lookup of 4-bit weights costs as much as several rows of a, and is repeated for every few.
  if (shape.is_packed() && !prefers_pairs(shape)) return 12;
  if (device.target.vector_bytes == kAvx512Bytes) return 48;
  // Quads add to their totals after every block.
  return shape.scaled() && shape.block < simd::kLargestBlock ? 12 : 24;
}

}  // namespace

SimdConfig default_simd_config(const Shape& shape, const DeviceInfo& device) {
  // This tile of a takes half of a small second-level cache.
  constexpr int kTileM = 128, kTileK = 512;
  // Wide tiles reuse more of a, but a thread that has few of them waits long for the last one.
  constexpr int kMinTileN = 24, kMaxTileN = 192;
  constexpr int64_t kTasksPerThread = 8;
  const int64_t wanted_across =
      ceil_div(kTasksPerThread * device.compute_units, ceil_div(std::max<int64_t>(shape.m, 1), kTileM));
  int tile_n = kMaxTileN;
  while (tile_n > kMinTileN && ceil_div(shape.n, tile_n) < wanted_across) tile_n /= 2;
  return {.stream_rows = max_stream_rows(shape, device),
          .stream_kib = 1024,
          .tile_m = kTileM,
          .tile_n = tile_n,
          .tile_k = shape.k <= kTileK * 3 / 2 ? 2 * kTileK : kTileK,  // a short K is not worth a second pass
          .bf16_pairs = prefers_pairs(shape)};
}

}  // namespace tilewright::gemm
