#include "ops/gemm/simd/kernel.h"

#include <algorithm>

#include "backends/cpu/machine.h"
#include "ops/gemm/operands.h"
#include "ops/gemm/simd/multiplier.h"

namespace tilewright::gemm {
namespace simd {

ProductKernel::ProductKernel(std::string_view name)
    : Kernel({std::string(name),
              Tier::simd,
              2,
              {{"stream_rows", {6, 12, 24, 48}},
               {"stream_kib", {256, 1024, 4096}},
               {"tile_m", {32, 64, 128, 256}},
               {"tile_n", {24, 48, 96, 192}},
               {"tile_k", {256, 512, 1024}},
               {"bf16_pairs", {0, 1}}}}) {}

Params ProductKernel::default_params(const Problem& problem, const DeviceInfo& device) const {
  // With 512 values of k, these rows of a take half of a small second-level cache.
  constexpr int64_t kTileM = 128;
  // Wide tiles reuse more of a, but a thread that has few of them waits long for the last one.
  constexpr int64_t kTasksPerThread = 8;
  const Shape shape = typical_product(problem, device.target);
  const int64_t wanted_across =
      ceil_div(kTasksPerThread * device.compute_units, ceil_div(std::max<int64_t>(shape.m, 1), kTileM));
  int64_t tile_n = 192;
  while (tile_n > 24 && ceil_div(shape.n, tile_n) < wanted_across) tile_n /= 2;
  return {{"stream_rows", 12},
          {"stream_kib", 1024},
          {"tile_m", kTileM},
          {"tile_n", tile_n},
          {"tile_k", shape.k <= 768 ? 1024 : 512},
          {"bf16_pairs", shape.dtype == DType::bf16 && cpu::has_bf16_dot()}};
}

std::optional<std::string> ProductKernel::why_unsupported(const Problem& problem, const Params& params,
                                                          const DeviceInfo& device) const {
  constexpr int kAvx512Bytes = 64;
  if (params.at("bf16_pairs") == 0) return std::nullopt;
  if (typical_product(problem, device.target).dtype != DType::bf16) return "bf16_pairs needs bf16 operands";
  if (device.target.vector_bytes == kAvx512Bytes && !device.target.has(Feature::bf16_dot))
    return "bf16_pairs needs AVX512-BF16";
  return std::nullopt;
}

// A ragged product of several tiles, in the form that the problem takes. Every process repeats its self-checks, and
// tile sizes are only loop bounds, so it uses the smallest.
SelfCheckCase ProductKernel::self_check_case(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const {
  const Params smallest{{"stream_rows", 6}, {"stream_kib", 256}, {"tile_m", 32},
                        {"tile_n", 24},     {"tile_k", 256},     {"bf16_pairs", params.at("bf16_pairs")}};
  const bool streams = typical_product(problem, device.target).m <= params.at("stream_rows");
  return {with_product_sizes(problem, device.target, streams ? 5 : 35, 35, 267), smallest};
}

namespace {

class GemmLauncher final : public Launcher {
 public:
  GemmLauncher(const Shape& shape, const Params& params, const DeviceInfo& device)
      : shape_(shape), multiplier_(params, shape.deterministic, device) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    return multiplier_.workspace_bytes(bounds[kM], shape_.k);
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    multiplier_.multiply(
        {sizes[kM], call[kA], call[kB], call[kOut], matrix_of(call, kAScales), matrix_of(call, kBScales), shape_.block},
        call.workspace);
  }

 private:
  Shape shape_;
  Multiplier multiplier_;
};

class GemmKernel final : public ProductKernel {
 public:
  GemmKernel() : ProductKernel("gemm_simd") {}

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function>) const override {
    return std::make_unique<GemmLauncher>(Shape(problem, device.info().target), params, device.info());
  }

 private:
  Shape typical_product(const Problem& problem, const Target& target) const override { return {problem, target}; }

  Problem with_product_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n,
                             int64_t k) const override {
    return with_sizes(problem, target, m, n, k);
  }
};

}  // namespace
}  // namespace simd

const Kernel& simd_kernel() {
  static const simd::GemmKernel kKernel;
  return kKernel;
}

}  // namespace tilewright::gemm
