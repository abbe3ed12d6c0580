#pragma once

#include "ops/gemm/kernels.h"

// The op's gemm::OpParts.
namespace tilewright::grouped_gemm {

gemm::Workload workload(const Problem& problem, const Target& target);
std::unique_ptr<Launcher> gpu_launcher(const Problem& problem, const gemm::GpuGemm& gpu_gemm, Device& device,
                                       std::span<const Function> functions);
std::unique_ptr<Launcher> cpu_launcher(const Problem& problem, const gemm::simd::CpuGemm& cpu_gemm,
                                       const DeviceInfo& device);

}  // namespace tilewright::grouped_gemm
