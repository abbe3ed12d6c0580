#include "ops/grouped_gemm/simd/kernel.h"

#include <algorithm>

#include "ops/gemm/simd/experts.h"
#include "ops/gemm/simd/gemm.h"
#include "ops/gemm/simd/kernel.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/grouped_gemm/shape.h"

namespace tilewright::grouped_gemm {
namespace {

using namespace gemm::simd;

// Experts run one after another, and all the threads share each one's GEMM.
class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(Shape shape, const Params& params, const DeviceInfo& device)
      : shape_(std::move(shape)),
        gemm_(config_from<gemm::SimdConfig>(params), shape_.per_expert.deterministic, device) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    cpu::Scratch scratch;
    lay_out(scratch, bounds[kRows]);
    return scratch.bytes();
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    cpu::Scratch scratch(call.workspace);
    const auto [sorted, gemm_workspace] = lay_out(scratch, sizes[kRows]);
    if (!shape_.masked) sorted.sort(sizes[kRows], [&](int64_t row) { return call.data<int32_t>(kRowExperts)[row]; });
    for (int expert = 0; expert < shape_.experts(); ++expert) {
      const int64_t m = shape_.masked ? std::min<int64_t>(call.data<int32_t>(kRowCounts)[expert], sizes[kRows])
                                      : sorted.count(expert);
      if (m <= 0) continue;
      const RowMap rows = shape_.masked ? RowMap{} : sorted.of(expert);
      const auto matrix = [&](int operand) { return matrix_of(call, operand, expert); };
      gemm_.run({m, matrix(kA), matrix(kB), matrix(kOut), matrix(kAScales), matrix(kBScales), shape_.per_expert.block,
                 rows, rows},
                gemm_workspace);
    }
  }

 private:
  std::pair<ExpertRows, void*> lay_out(cpu::Scratch& scratch, int64_t rows) const {
    return {ExpertRows(scratch, shape_.experts(), shape_.masked ? 0 : rows),
            scratch.take<std::byte>(gemm_.workspace_bytes(rows, shape_.per_expert.k))};
  }

  Shape shape_;
  CpuGemm gemm_;
};

class SimdKernel final : public KernelBase {
 public:
  SimdKernel() : KernelBase("grouped_gemm") {}

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function>) const override {
    return std::make_unique<SimdLauncher>(Shape(problem, device.info().target), params, device.info());
  }

 private:
  gemm::Shape typical_gemm(const Problem& problem, const Target& target) const override {
    return Shape(problem, target).per_expert;
  }

  Problem with_gemm_sizes(const Problem& problem, const Target& target, int64_t m, int64_t n,
                          int64_t k) const override {
    return self_check_problem(problem, target, m, n, k);
  }
};

}  // namespace

const Kernel& simd_kernel() {
  static const SimdKernel kKernel;
  return kKernel;
}

}  // namespace tilewright::grouped_gemm
