#include "ops/gemm/simd/kernel.h"

#include "ops/gemm/operands.h"
#include "ops/gemm/simd/gemm.h"

namespace tilewright::gemm {
namespace simd {

KernelBase::KernelBase(std::string_view op)
    : Kernel({kernel_name(op, Tier::simd), Tier::simd, 2, parameters_of<SimdConfig>()}) {}

Params KernelBase::default_params(const Problem& problem, const DeviceInfo& device) const {
  return params_of(default_simd_config(typical_gemm(problem, device.target), device));
}

std::optional<std::string> KernelBase::why_unsupported(const Problem& problem, const Params& params,
                                                       const DeviceInfo& device) const {
  constexpr int kAvx512Bytes = 64;
  if (config_from<SimdConfig>(params).bf16_pairs == 0) return std::nullopt;
  if (typical_gemm(problem, device.target).dtype != DType::bf16) return "bf16_pairs needs bf16 operands";
  if (device.target.vector_bytes == kAvx512Bytes && !device.target.has(Feature::bf16_dot))
    return "bf16_pairs needs AVX512-BF16";
  return std::nullopt;
}

// A ragged GEMM of several tiles, in the form that the problem takes. Every process repeats its self-checks, and
// tile sizes are only loop bounds, so it uses the smallest.
SelfCheckCase KernelBase::self_check_case(const Problem& problem, const Params& params,
                                          const DeviceInfo& device) const {
  const auto config = config_from<SimdConfig>(params);
  const SimdConfig smallest{
      .stream_rows = 6, .stream_kib = 256, .tile_m = 32, .tile_n = 24, .tile_k = 256, .bf16_pairs = config.bf16_pairs};
  const bool streams = typical_gemm(problem, device.target).m <= config.stream_rows;
  return {with_gemm_sizes(problem, device.target, streams ? 5 : 35, 35, 267), params_of(smallest)};
}

namespace {

class GemmLauncher final : public Launcher {
 public:
  GemmLauncher(const Shape& shape, const Params& params, const DeviceInfo& device)
      : shape_(shape), gemm_(config_from<SimdConfig>(params), shape.deterministic, device) {}

  size_t workspace_bytes(const Sizes& bounds) const override { return gemm_.workspace_bytes(bounds[kM], shape_.k); }

  void launch(const Call& call, const Sizes& sizes) const override {
    gemm_.run(
        {sizes[kM], call[kA], call[kB], call[kOut], matrix_of(call, kAScales), matrix_of(call, kBScales), shape_.block},
        call.workspace);
  }

 private:
  Shape shape_;
  CpuGemm gemm_;
};

class GemmKernel final : public KernelBase {
 public:
  GemmKernel() : KernelBase("gemm") {}

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function>) const override {
    return std::make_unique<GemmLauncher>(Shape(problem, device.info().target), params, device.info());
  }

 private:
  Shape typical_gemm(const Problem& problem, const Target& target) const override { return {problem, target}; }

  Problem with_gemm_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n,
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
