#include <algorithm>

#include "ops/gemm/simd/experts.h"
#include "ops/grouped_gemm/launchers.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/grouped_gemm/shape.h"

namespace tilewright::grouped_gemm {
namespace {

using namespace gemm::simd;

// Experts run one after another, and all the threads share each one's GEMM.
class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(Shape shape, const CpuGemm& gemm) : shape_(std::move(shape)), gemm_(gemm) {}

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

}  // namespace

std::unique_ptr<Launcher> cpu_launcher(const Problem& problem, const gemm::simd::CpuGemm& cpu_gemm,
                                       const DeviceInfo& device) {
  return std::make_unique<SimdLauncher>(Shape(problem, device.target), cpu_gemm);
}

}  // namespace tilewright::grouped_gemm
