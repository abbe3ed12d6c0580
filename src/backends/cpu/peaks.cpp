#include "backends/cpu/peaks.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "backends/cpu/machine.h"

#define HWY_TARGET_INCLUDE "backends/cpu/peaks.cpp"
#include "backends/cpu/foreach_target.h"

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

// Reads one vector of each cache line, and returns the bytes covered. One stream alone keeps too few reads in flight.
double read_lines(const float* data, int64_t count) {
  constexpr int kStreams = 8;
  constexpr int kLineFloats = 16;
  // An odd number of lines apart, the streams fall into different cache sets.
  const int64_t length = ((count / kStreams / kLineFloats - 1) | 1) * kLineFloats;
  Floats seen = hn::Zero(kFloats);
  for (int64_t i = 0; i < length; i += kLineFloats) {
#pragma GCC unroll 8
    for (int stream = 0; stream < kStreams; ++stream) seen = hn::Or(seen, load(data + stream * length + i));
  }
  [[maybe_unused]] volatile const float used = sum_of(seen);
  return static_cast<double>(length * kStreams * sizeof(float));
}

// Returns the operations done.
template <bool kPairs>
double run_chains() {
  constexpr int kChains = 12;  // more than the latency of a multiply-add times the number of units
  constexpr int kSteps = 1 << 20;
  volatile const float opaque = 0.5f;
  const Floats factor = splat(opaque);
  Floats acc[kChains];
#pragma GCC unroll 12
  for (Floats& sum : acc) sum = splat(opaque);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Floats& sum : acc) sum = multiply_add<kPairs>(sum, factor, kPairs ? sum : factor);
  }
#pragma GCC unroll 12
  for (const Floats& sum : acc) [[maybe_unused]]
    volatile const float used = sum_of(sum);
  return (kPairs ? 4.0 : 2.0) * kChains * kSteps * kLanes;
}

double multiply(bool pairs) { return pairs ? run_chains<true>() : run_chains<false>(); }

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {
namespace {

HWY_EXPORT(read_lines);
HWY_EXPORT(multiply);

// `part(thread)` returns how much it did. This always starts the team, where parallel_tasks might decide against it.
template <class Part>
double best_rate(int threads, const Part& part) {
  constexpr int kPasses = 10;
  double best = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    const auto start = std::chrono::steady_clock::now();
    double total = 0;
#pragma omp parallel for num_threads(threads) schedule(static) reduction(+ : total)
    for (int thread = 0; thread < threads; ++thread) total += part(thread);
    best = std::max(best, total / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

double measure_read_bandwidth(const DeviceInfo& device) {
  // Large processors have one last-level cache for about every eight cores.
  const int64_t cached = device.last_level_cache_bytes * std::max(1, device.compute_units / 8);
  const int64_t bytes = std::min(std::clamp(8 * cached, int64_t{128} << 20, int64_t{2} << 30), device.memory_bytes / 4);
  const int64_t count = bytes / device.compute_units / static_cast<int64_t>(sizeof(float));
  std::vector<std::vector<float>> parts(device.compute_units);
  for (auto& part : parts) part.reserve(count);
  return best_rate(device.compute_units, [&](int thread) {
    // The first pass fills each part on the thread that reads it, which places it on that thread's memory node.
    parts[thread].resize(count, 1.0f);
    return HWY_DYNAMIC_DISPATCH(read_lines)(parts[thread].data(), count);
  });
}

double measure_peak_flops(const DeviceInfo& device, DType multiplied) {
  const auto rate = [&](bool pairs) {
    return best_rate(device.compute_units, [&](int) { return HWY_DYNAMIC_DISPATCH(multiply)(pairs); });
  };
  return std::max(rate(false), multiplied == DType::bf16 && has_bf16_dot() ? rate(true) : 0);
}

}  // namespace tilewright::cpu
#endif
