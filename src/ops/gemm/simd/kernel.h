#pragma once

#include "ops/gemm/shape.h"
#include "plan/kernel.h"

namespace tilewright::gemm {

const Kernel& simd_kernel();

namespace simd {

// What the CPU kernels of `gemm`, `grouped_gemm` and `moe` share.
class KernelBase : public Kernel {
 public:
  explicit KernelBase(std::string_view op);

  Params default_params(const Problem& problem, const DeviceInfo& device) const final;
  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const final;
  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const final;

 private:
  virtual Shape typical_gemm(const Problem& problem, const Target& target) const = 0;
  virtual Problem with_gemm_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n,
                                  int64_t k) const = 0;
};

}  // namespace simd
}  // namespace tilewright::gemm
