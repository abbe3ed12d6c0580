#pragma once

// In cycles, for the cost models of all tiers. They are guesses of the right order.
namespace tilewright::gemm {

constexpr double kMemoryLatency = 1200;
constexpr double kCacheLatency = 300;
constexpr double kLaunchCycles = 3000;

}  // namespace tilewright::gemm
