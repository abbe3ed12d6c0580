#pragma once

#include "ops/gemm/shape.h"
#include "plan/kernel.h"

namespace tilewright::gemm {

const Kernel& simd_kernel();

namespace simd {

// The parameters of Multiplier, for each op that is made of GEMMs.
class ProductKernel : public Kernel {
 public:
  explicit ProductKernel(std::string_view name);

  Params default_params(const Problem& problem, const DeviceInfo& device) const final;
  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const final;
  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const final;

 private:
  virtual Shape typical_product(const Problem& problem, const Target& target) const = 0;
  virtual Problem with_product_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n,
                                     int64_t k) const = 0;
};

}  // namespace simd
}  // namespace tilewright::gemm
